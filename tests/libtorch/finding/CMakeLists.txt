# Configuring this is the test of cmake/LibTorch.cmake, on made-up installations.

cmake_minimum_required(VERSION 3.22)
project(finding LANGUAGES NONE)
include(../../../cmake/LibTorch.cmake)

# Names that any project may have used.
set(library other.so)
set(header other.h)

# Installs release 2.<minor>, with its version in <folder> under include/torch, and looks for it.
function(expect minor folder abi outcome)
  set(COHORT_LIBTORCH_ROOT ${CMAKE_BINARY_DIR}/libtorch)
  file(REMOVE_RECURSE ${COHORT_LIBTORCH_ROOT})
  file(WRITE ${COHORT_LIBTORCH_ROOT}/lib/libtorch_cpu.so "")
  file(WRITE ${COHORT_LIBTORCH_ROOT}/share/cmake/Torch/TorchConfig.cmake "CXX11_ABI=${abi}\n")
  file(WRITE ${COHORT_LIBTORCH_ROOT}/include/torch/${folder}/version.h
       "#define TORCH_VERSION_MAJOR 2\n#define TORCH_VERSION_MINOR ${minor}\n"
       "#define TORCH_VERSION_PATCH 1\n")
  cohort_find_libtorch()
  set(found "${cohort_libtorch_obstacle}${cohort_libtorch_version}")
  if(NOT found MATCHES "${outcome}")
    message(SEND_ERROR "Expected '${outcome}', but got '${found}'")
  endif()
endfunction()

expect(3 csrc/api/include/torch 1 "older than 2.4")
expect(4 csrc/api/include/torch 0 "old string ABI")
expect(4 elsewhere 1 "has no headers")
expect(4 csrc/api/include/torch 1 "^2.4.1$")
expect(10 headeronly 1 "^2.10.1$")
