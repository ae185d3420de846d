target_sources(cohort PRIVATE
  dropout.cpp embedding.cpp linear.cpp module.cpp normalization.cpp sequential.cpp)
cohort_add_kernels(kernels.cu)
