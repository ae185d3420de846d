set(sources
  backward.cpp
  checkpoint.cpp
  data_parallel.cpp
  mirror.cpp
  module_handle.cpp
  optimizer_state.cpp
  twin.cpp)
target_sources(cohort_libtorch PRIVATE ${sources})

# Reading LibTorch's headers is most of the time that each takes, so they compile as one.
set_target_properties(cohort_libtorch PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
set_source_files_properties(${sources} TARGET_DIRECTORY cohort_libtorch
                            PROPERTIES UNITY_GROUP data_parallel)
