target_sources(cohort PRIVATE
  arithmetic.cpp backward.cpp collective_write.cpp engine.cpp gradient.cpp graph.cpp leaf.cpp
  loss.cpp matmul.cpp copy_on_write.cpp rearrange.cpp reductions.cpp softmax.cpp unary.cpp)
cohort_add_kernels(kernels.cu)
