target_sources(cohort PRIVATE
  copy.cpp device.cpp fault.cpp map.cpp memory.cpp stream.cpp stream_uses.cpp)
cohort_add_kernels(copy_kernels.cu)

if(COHORT_WITH_CUDA)
  target_sources(cohort PRIVATE cuda/blas.cpp cuda/driver.cpp)
  cohort_add_vendor_sources(cuda/libraries.cpp)
else()
  target_sources(cohort PRIVATE absent/driver.cpp)
endif()
