target_sources(cohort PRIVATE
  copy.cpp device.cpp fault.cpp map.cpp memory.cpp stream.cpp stream_uses.cpp)
cohort_add_kernels(copy_kernels.cu)

if(COHORT_WITH_CUDA)
  target_sources(cohort PRIVATE cuda/blas.cpp cuda/driver.cpp)
  cohort_add_vendor_sources(cuda/libraries.cpp)
else()
  target_sources(cohort PRIVATE absent/driver.cpp)
endif()

# NVTX is a package of its own in some distributions of the toolkit.
if(COHORT_WITH_CUDA)
  find_path(COHORT_NVTX_INCLUDE_DIR nvtx3/nvToolsExt.h HINTS ${CUDAToolkit_INCLUDE_DIRS}
            DOC "The directory that holds nvtx3/")
endif()
if(COHORT_WITH_CUDA AND COHORT_NVTX_INCLUDE_DIR)
  target_sources(cohort PRIVATE cuda/profiler.cpp)
  set_source_files_properties(cuda/profiler.cpp TARGET_DIRECTORY cohort
                              PROPERTIES COMPILE_OPTIONS -isystem${COHORT_NVTX_INCLUDE_DIR})
else()
  target_sources(cohort PRIVATE absent/profiler.cpp)
endif()
