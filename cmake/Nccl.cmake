# Finds NCCL, and sets COHORT_WITH_NCCL and cohort_status_NCCL. The library is loaded at run time.

set(COHORT_WITH_NCCL OFF)
set(cohort_status_NCCL "skipped: needs CUDA")
if(COHORT_WITH_CUDA)
  find_path(COHORT_NCCL_INCLUDE_DIR nccl.h PATH_SUFFIXES include
            HINTS ${NCCL_ROOT} ENV NCCL_ROOT ENV NCCL_HOME ${CUDAToolkit_INCLUDE_DIRS}
            DOC "The directory that holds nccl.h")
  # Python's packages have only the versioned name.
  find_library(COHORT_NCCL_LIBRARY NAMES libnccl.so.2 PATH_SUFFIXES lib lib64
               HINTS ${NCCL_ROOT} ENV NCCL_ROOT ENV NCCL_HOME ${CUDAToolkit_LIBRARY_DIR}
               DOC "The path of libnccl.so.2")
  if(COHORT_NCCL_INCLUDE_DIR AND COHORT_NCCL_LIBRARY)
    set(COHORT_WITH_NCCL ON)
    set(cohort_status_NCCL ${COHORT_NCCL_LIBRARY})
  else()
    set(cohort_status_NCCL "skipped: did not find it (set NCCL_ROOT)")
  endif()
endif()
