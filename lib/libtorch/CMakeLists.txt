add_library(cohort_libtorch
  unrecorded_write.cpp
  collectives.cpp
  engine.cpp
  engine_wrapper.cpp
  fibers.cpp
  gradients.cpp
  model_parallel.cpp
  builtin_engine.cpp
  prediction/aoti_package.cpp
  prediction/script_file.cpp
  saved_values.cpp
  serial.cpp
  storage_adapter.cpp
  startup.cpp
  tensor.cpp
  torch_optim.cpp
  torchscript.cpp)
add_library(cohort::libtorch ALIAS cohort_libtorch)
cohort_library_defaults(cohort_libtorch)
set_target_properties(cohort_libtorch PROPERTIES EXPORT_NAME libtorch)

target_include_directories(cohort_libtorch PRIVATE ${PROJECT_SOURCE_DIR}/lib)
target_link_libraries(cohort_libtorch PUBLIC cohort::torch cohort::cohort PRIVATE fmt::fmt)

target_compile_definitions(cohort_libtorch PRIVATE AT_PER_OPERATOR_HEADERS)  # Fewer to read.

if(cohort_libtorch_has_cuda AND COHORT_WITH_CUDA)
  target_compile_definitions(cohort_libtorch PRIVATE COHORT_LIBTORCH_HAS_CUDA)
  target_include_directories(cohort_libtorch SYSTEM PRIVATE ${CUDAToolkit_INCLUDE_DIRS})
endif()

add_subdirectory(data_parallel)
cohort_join_sources(cohort_libtorch)
cohort_limit_exports(cohort_libtorch)
cohort_always_link(cohort_libtorch)
