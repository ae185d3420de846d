# Finds a stock LibTorch: the zip, or the one in PyTorch from pip or conda. The installed package
# includes this file too.
#
# LibTorch's own CMake package is not used. It changes the project's compiler flags, enables CUDA,
# and looks for further packages in a prefix that may hold another MPI, BLAS or fmt.

include_guard(GLOBAL)

# Sets <out> to the places to look in, given the user's hints.
function(cohort_libtorch_prefixes out)
  if(COHORT_LIBTORCH_ROOT)
    set(${out} ${COHORT_LIBTORCH_ROOT} PARENT_SCOPE)
  elseif(Torch_DIR)
    set(${out} ${Torch_DIR}/../../.. PARENT_SCOPE)
  elseif(COHORT_TORCH_PYTHON)
    # Importing it would take seconds.
    execute_process(COMMAND ${COHORT_TORCH_PYTHON} -c
                    "import importlib.util as u; print(u.find_spec('torch').origin)"
                    OUTPUT_VARIABLE module OUTPUT_STRIP_TRAILING_WHITESPACE ERROR_QUIET)
    get_filename_component(package "${module}" DIRECTORY)
    set(${out} ${package} PARENT_SCOPE)
  else()
    string(REPLACE ":" ";" from_environment "$ENV{CMAKE_PREFIX_PATH}")
    set(prefixes ${Torch_ROOT} $ENV{Torch_ROOT} ${CMAKE_PREFIX_PATH} ${from_environment} ${ARGN})
    # The form of torch.utils.cmake_prefix_path.
    list(TRANSFORM prefixes REPLACE "/share/cmake/?$" "")
    set(${out} ${prefixes} PARENT_SCOPE)
  endif()
endfunction()

# Conda keeps LibTorch's headers beside those of fmt and others, which would hide the ones that
# Cohort was built with. So only its own folders come before the system's.
function(cohort_libtorch_headers target include)
  set(links ${CMAKE_BINARY_DIR}/CMakeFiles/libtorch_include)
  if(COHORT_LIBTORCH_LINKS)  # Lets several build directories share a compiler cache.
    set(links ${COHORT_LIBTORCH_LINKS})
  endif()
  file(MAKE_DIRECTORY ${links})
  foreach(folder ATen c10 caffe2 torch)
    file(CREATE_LINK ${include}/${folder} ${links}/${folder} SYMBOLIC)
  endforeach()
  set_target_properties(${target} PROPERTIES
    INTERFACE_INCLUDE_DIRECTORIES "${links};${links}/torch/csrc/api/include"
    INTERFACE_COMPILE_OPTIONS "$<$<COMPILE_LANGUAGE:CXX>:-idirafter${include}>")
endfunction()

function(cohort_libtorch_libraries target lib)
  # A process has one of each BLAS function. LibTorch keeps the MKL that it came with only if that
  # is loaded before Cohort's BLAS. And nothing refers to the GPU's library, which registers itself.
  file(GLOB mkl ${lib}/libmkl_intel_lp64.so.*)
  file(GLOB cuda ${lib}/libtorch_cuda.so)
  set(libraries "")
  foreach(library IN LISTS mkl cuda)
    list(APPEND libraries "-Wl,--push-state,--no-as-needed,${library},--pop-state")
  endforeach()
  # Conda's LibTorch needs the newer C++ runtime that lies beside it.
  foreach(name libtorch_cpu.so libc10.so libc10_cuda.so libstdc++.so.6)
    if(EXISTS ${lib}/${name})
      list(APPEND libraries ${lib}/${name})
    endif()
  endforeach()
  set_target_properties(${target} PROPERTIES INTERFACE_LINK_LIBRARIES "${libraries}")
endfunction()

# cohort_find_libtorch([<fallback prefix>])
# Makes the imported target cohort::torch, and sets cohort_libtorch_prefix, cohort_libtorch_version
# and cohort_libtorch_has_cuda. Or else it sets cohort_libtorch_obstacle to the reason.
function(cohort_find_libtorch)
  set(cohort_libtorch_obstacle "did not find it (set COHORT_LIBTORCH_ROOT)" PARENT_SCOPE)
  cohort_libtorch_prefixes(prefixes ${ARGN})
  # A search is skipped if the calling project has a variable of the same name.
  find_library(cohort_torch_cpu NAMES libtorch_cpu.so PATHS ${prefixes} PATH_SUFFIXES lib lib64
               NO_DEFAULT_PATH NO_CACHE)
  if(NOT cohort_torch_cpu)
    return()
  endif()
  # In conda, the Python package holds only links into the environment.
  file(REAL_PATH ${cohort_torch_cpu} library)
  get_filename_component(lib ${library} DIRECTORY)
  get_filename_component(prefix ${lib} DIRECTORY)
  find_file(cohort_torch_header version.h PATHS ${prefix}/include/torch NO_DEFAULT_PATH NO_CACHE
            PATH_SUFFIXES headeronly csrc/api/include/torch)
  if(NOT cohort_torch_header)
    set(cohort_libtorch_obstacle "the LibTorch in ${prefix} has no headers" PARENT_SCOPE)
    return()
  endif()

  file(STRINGS ${cohort_torch_header} version REGEX "^#define TORCH_VERSION_(MAJOR|MINOR|PATCH) ")
  list(TRANSFORM version REPLACE ".* " "")
  list(JOIN version . version)
  set(old_abi "")
  if(EXISTS ${prefix}/share/cmake/Torch/TorchConfig.cmake)
    file(STRINGS ${prefix}/share/cmake/Torch/TorchConfig.cmake old_abi REGEX "CXX11_ABI=0")
  endif()
  if(version VERSION_LESS 2.4)
    set(cohort_libtorch_obstacle "LibTorch ${version} in ${prefix} is older than 2.4" PARENT_SCOPE)
    return()
  elseif(old_abi)
    set(cohort_libtorch_obstacle
        "LibTorch ${version} in ${prefix} has the old string ABI (take a cxx11-abi build, or 2.7 on)"
        PARENT_SCOPE)
    return()
  endif()

  file(GLOB rival_mpi ${lib}/libmpi.so*)
  string(FIND "${MPI_CXX_LIBRARIES}" "${prefix}/" mpi_in_prefix)
  if(rival_mpi AND mpi_in_prefix EQUAL -1)
    message(WARNING "${lib} holds an MPI as well as LibTorch. Programs may load it in place of "
                    "the one that they are linked with: remove it, or build with it.")
  endif()

  if(NOT TARGET cohort::torch)
    add_library(cohort::torch INTERFACE IMPORTED)
    cohort_libtorch_headers(cohort::torch ${prefix}/include)
    cohort_libtorch_libraries(cohort::torch ${lib})
  endif()
  set(cohort_libtorch_has_cuda OFF PARENT_SCOPE)
  if(EXISTS ${lib}/libc10_cuda.so)
    set(cohort_libtorch_has_cuda ON PARENT_SCOPE)
  endif()
  set(cohort_libtorch_prefix ${prefix} PARENT_SCOPE)
  set(cohort_libtorch_version ${version} PARENT_SCOPE)
  set(cohort_libtorch_obstacle "" PARENT_SCOPE)
endfunction()
