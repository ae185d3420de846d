if(COHORT_WITH_LIBTORCH)
  add_executable(libtorch_parameter_server main.cpp)
  cohort_target_defaults(libtorch_parameter_server)
  target_link_libraries(libtorch_parameter_server PRIVATE cohort::libtorch fashion_mnist_dataset)
  # Its time is spent inside LibTorch, whose headers are slow to optimise.
  target_compile_options(libtorch_parameter_server PRIVATE -O0)
endif()
