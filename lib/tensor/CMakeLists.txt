target_sources(cohort PRIVATE
  gemm.cpp random.cpp reduce.cpp scatter.cpp shape.cpp storage.cpp tensor.cpp)
