target_sources(cohort PRIVATE
  blas_threads.cpp gemm.cpp printing.cpp random.cpp reduce.cpp scatter.cpp serial.cpp shape.cpp
  storage.cpp tensor.cpp value_checks.cpp)
cohort_add_kernels(kernels.cu)
