# Finds ONNX Runtime: its release archive, or conda's onnxruntime-cpp. The installed package
# includes this file too. The archive's own CMake package names folders that it does not have.

include_guard(GLOBAL)

# cohort_find_onnxruntime([<fallback prefix>])
# Makes the imported target cohort::ort, which has no headers, and sets cohort_onnxruntime_prefix,
# cohort_onnxruntime_include and cohort_onnxruntime_version. Or else it sets
# cohort_onnxruntime_obstacle to the reason.
function(cohort_find_onnxruntime)
  set(cohort_onnxruntime_obstacle "did not find it (set COHORT_ONNXRUNTIME_ROOT)" PARENT_SCOPE)
  if(COHORT_ONNXRUNTIME_ROOT)
    set(search PATHS ${COHORT_ONNXRUNTIME_ROOT} NO_DEFAULT_PATH)
  else()
    set(search HINTS ${ARGN})
  endif()
  find_library(cohort_ort_library NAMES libonnxruntime.so ${search} PATH_SUFFIXES lib lib64 NO_CACHE)
  if(NOT cohort_ort_library)
    return()
  endif()
  file(REAL_PATH ${cohort_ort_library} library)
  get_filename_component(lib ${library} DIRECTORY)
  string(REGEX REPLACE "/lib(64|/[^/]*-linux-[^/]*)?$" "" prefix ${lib})
  find_path(cohort_ort_include onnxruntime_cxx_api.h PATHS ${prefix}/include NO_DEFAULT_PATH NO_CACHE
            PATH_SUFFIXES onnxruntime onnxruntime/core/session)
  if(NOT cohort_ort_include)
    set(cohort_onnxruntime_obstacle "the ONNX Runtime in ${prefix} has no headers" PARENT_SCOPE)
    return()
  endif()

  file(STRINGS ${cohort_ort_include}/onnxruntime_c_api.h version REGEX "^#define ORT_API_VERSION ")
  string(REGEX REPLACE ".* " "1." version "${version}")
  if(version VERSION_LESS 1.22)
    set(cohort_onnxruntime_obstacle "ONNX Runtime ${version} in ${prefix} is older than 1.22"
        PARENT_SCOPE)
    return()
  endif()

  if(NOT TARGET cohort::ort)
    # Conda's build needs the newer C++ runtime that lies beside it.
    file(GLOB runtime ${lib}/libstdc++.so.6)
    add_library(cohort::ort INTERFACE IMPORTED)
    set_property(TARGET cohort::ort PROPERTY INTERFACE_LINK_LIBRARIES ${cohort_ort_library} ${runtime})
  endif()
  set(cohort_onnxruntime_prefix ${prefix} PARENT_SCOPE)
  set(cohort_onnxruntime_lib ${lib} PARENT_SCOPE)
  set(cohort_onnxruntime_include ${cohort_ort_include} PARENT_SCOPE)
  set(cohort_onnxruntime_version ${version} PARENT_SCOPE)
  set(cohort_onnxruntime_obstacle "" PARENT_SCOPE)
endfunction()
