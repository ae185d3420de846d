target_sources(cohort PRIVATE
  adagrad.cpp adam.cpp checks.cpp clip.cpp optimizer.cpp optimizer_state.cpp saved_state.cpp
  schedule.cpp sgd.cpp)
cohort_add_kernels(kernels.cu)
