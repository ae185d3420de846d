#!/usr/bin/env bash
# Usage: scripts/test.sh [--all] [--quick] [--werror] [--strict] [CTEST_OPTION]...
#
# Installs what is missing, builds everything and runs the tests.
#   --all     also set up the heavy and privileged suites, which otherwise report as skipped
#   --quick   run only the unit tests of each layer, on a few backends
#   --werror  treat compiler warnings as errors
#   --strict  fail if a missing dependency, the CUDA Toolkit included, would leave out any test
# Other options go to ctest: `-L serial` runs one label, `-R optim` the tests with that name.
# BUILD_DIR names the build directory (default: build).
set -euo pipefail
source "$(dirname "$0")/common.sh"

# The programs that need no MPI, and the others within a host and between hosts.
quick_tests='^[a-z_]+_test$|_test(\.simulated)?\.(shm\.[23]|mpi\.2)$|^project\.layers$'

all=false strict=OFF
cmake_options=(-DCOHORT_BUILD_TESTS=ON -DCOHORT_BUILD_EXAMPLES=ON)
ctest_options=()
for argument in "$@"; do
  case $argument in
    --all) all=true ;;
    --quick) ctest_options+=(--tests-regex "$quick_tests") ;;
    --werror) cmake_options+=(-DCOHORT_WERROR=ON) ;;
    --strict) strict=ON ;;
    -h | --help)
      usage
      exit
      ;;
    *) ctest_options+=("$argument") ;;
  esac
done

torch_dir=$cache_dir/torch

have_torch() {
  "$torch_dir/bin/python" -c 'import safetensors.torch, onnxscript, onnxruntime' 2>/dev/null
}

# Provides a Python with PyTorch and ONNX, for the tests that exchange files with them, and the C++
# libraries of PyTorch and ONNX Runtime.
set_up_torch() {
  if have_torch; then
    say "Using the PyTorch in $torch_dir"
  elif have micromamba; then
    say "Installing PyTorch from conda-forge into $torch_dir"
    # An interrupted installation leaves a directory that micromamba refuses.
    rm -rf "$torch_dir"
    micromamba create --yes --quiet --prefix "$torch_dir" --override-channels \
      --channel conda-forge pytorch-cpu safetensors numpy packaging pip onnxruntime-cpp
    # conda-forge's builds of these lag behind the Python that its PyTorch comes with.
    "$torch_dir/bin/python" -m pip install --quiet --root-user-action=ignore \
      onnx==1.24.0 onnxscript==0.7.2 onnxruntime==1.32.0
  else
    say "No micromamba to install PyTorch with, so the tests that need it will be skipped"
    return
  fi
  cmake_options+=("-DCOHORT_TORCH_PYTHON=$torch_dir/bin/python" -DCOHORT_LIBTORCH=ON
    -DCOHORT_ONNXRUNTIME=ON)
}

if $all; then
  install_packages "${test_packages[@]}" iproute2 dataset-fashion-mnist doxygen:doxygen
  install_without_services munge slurmctld slurmd slurm-client libpmix-dev
  set_up_torch
else
  install_packages "${test_packages[@]}"
fi

configure "${cmake_options[@]}" -DCOHORT_REQUIRE_ALL_TESTS=$strict
build --target all
say "Testing"
allow_mpirun
"${ctest[@]}" --test-dir "$build_dir" "${ctest_options[@]}"
