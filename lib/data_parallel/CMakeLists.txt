target_sources(cohort PRIVATE
  bucket_plan.cpp
  bucket_reduction.cpp
  distributed_data_parallel.cpp
  distributed_sampler.cpp
  gradient_slot.cpp
  reducer.cpp
  replica.cpp
  sparse_reducer.cpp
  sync_params.cpp)
