target_sources(cohort_libtorch PRIVATE
  backward.cpp checkpoint.cpp data_parallel.cpp model_adapter.cpp module_handle.cpp
  optimizer_entry.cpp optimizer_state.cpp parameter_adapter.cpp rank_generator.cpp)
