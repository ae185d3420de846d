target_sources(cohort PRIVATE
  dropout.cpp embedding.cpp linear.cpp module.cpp normalization.cpp sequential.cpp
  wrapper_prefixes.cpp)
cohort_add_kernels(kernels.cu)
