if(COHORT_WITH_LIBTORCH)
  add_executable(libtorch_cnn main.cpp)
  cohort_target_defaults(libtorch_cnn)
  target_link_libraries(libtorch_cnn PRIVATE cohort::libtorch fashion_mnist_dataset fmt::fmt)
  # LibTorch does the arithmetic, and its headers take twice as long to compile when optimised.
  target_compile_options(libtorch_cnn PRIVATE -O0)
endif()
