target_sources(cohort PRIVATE
  arithmetic.cpp backward.cpp copy_on_write.cpp engine.cpp gradient.cpp gradient_sum.cpp
  graph.cpp leaf.cpp loss.cpp matmul.cpp rearrange.cpp reductions.cpp softmax.cpp
  unary.cpp unrecorded_write.cpp)
cohort_add_kernels(kernels.cu)
