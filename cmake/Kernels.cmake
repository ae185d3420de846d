# The objects of the library that a test on the simulated device replaces. They are compiled apart
# from the rest, so that the rest is compiled only once.

# cohort_add_kernels(<file.cu>...): for nvcc or, without CUDA, for the C++ compiler with a launch
# that only throws.
function(cohort_add_kernels)
  foreach(source IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH source)
    set_property(TARGET cohort APPEND PROPERTY COHORT_KERNELS ${source})
  endforeach()
endfunction()

# cohort_add_vendor_sources(<file.cpp>...): for the code that loads a vendor's libraries.
function(cohort_add_vendor_sources)
  foreach(source IN LISTS ARGN)
    cmake_path(ABSOLUTE_PATH source)
    set_property(TARGET cohort APPEND PROPERTY COHORT_VENDOR_SOURCES ${source})
  endforeach()
endfunction()

# Makes an object library, with the library's own settings.
function(cohort_add_objects name)
  add_library(${name} OBJECT ${ARGN})
  cohort_target_defaults(${name})
  set_target_properties(${name} PROPERTIES POSITION_INDEPENDENT_CODE ON)
  target_include_directories(${name} PRIVATE ${PROJECT_SOURCE_DIR}/include ${PROJECT_SOURCE_DIR}/lib)
  target_compile_options(${name} PRIVATE $<TARGET_PROPERTY:cohort,COMPILE_OPTIONS>)
  target_link_libraries(${name} PRIVATE fmt::fmt $<TARGET_NAME_IF_EXISTS:cohort::cuda>)
endfunction()

# Makes an object library of all kernels as plain C++, with the launch.cuh in <backend>.
function(cohort_add_host_kernels name backend)
  get_target_property(kernels cohort COHORT_KERNELS)
  set_source_files_properties(${kernels} PROPERTIES LANGUAGE CXX)
  cohort_add_objects(${name} ${kernels})
  target_include_directories(${name} PRIVATE ${backend})
  # Kernels move elements as words of their size.
  target_compile_options(${name} PRIVATE -fno-strict-aliasing)
endfunction()

# Adds all that has been listed to the library. Call it in the library's directory.
function(cohort_build_device_objects)
  set(backends ${PROJECT_SOURCE_DIR}/lib/gpu)
  if(NOT COHORT_WITH_CUDA)
    cohort_add_host_kernels(cohort_absent_kernels ${backends}/absent)
    target_sources(cohort PRIVATE $<TARGET_OBJECTS:cohort_absent_kernels>)
    return()
  endif()

  get_target_property(vendor_sources cohort COHORT_VENDOR_SOURCES)
  cohort_add_objects(cohort_vendor ${vendor_sources})
  target_compile_definitions(cohort_vendor PRIVATE
    COHORT_CUDA_LIBRARY_DIR="${CUDAToolkit_LIBRARY_DIR}")
  target_sources(cohort PRIVATE $<TARGET_OBJECTS:cohort_vendor>)
  target_link_libraries(cohort PRIVATE cohort::cuda)

  set(launcher ${CMAKE_CUDA_COMPILER_LAUNCHER})
  set(strictness "")
  if(COHORT_WERROR)
    set(strictness -Werror=all-warnings)
  endif()
  get_target_property(kernels cohort COHORT_KERNELS)
  foreach(source IN LISTS kernels)
    cmake_path(RELATIVE_PATH source OUTPUT_VARIABLE name)
    string(REPLACE "/" "_" object ${name}.o)
    set(object ${CMAKE_CURRENT_BINARY_DIR}/${object})
    add_custom_command(OUTPUT ${object} DEPENDS ${source} DEPFILE ${object}.d
      COMMAND ${launcher} ${cohort_nvcc} ${strictness} -I${PROJECT_SOURCE_DIR}/include
              -I${PROJECT_SOURCE_DIR}/lib -I${backends}/cuda -MD -MT ${object} -MF ${object}.d
              -c ${source} -o ${object}
      WORKING_DIRECTORY ${CMAKE_BINARY_DIR} COMMENT "Building CUDA object ${name}" VERBATIM)
    target_sources(cohort PRIVATE ${object})
  endforeach()
endfunction()
