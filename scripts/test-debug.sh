#!/usr/bin/env bash
# Usage: scripts/test-debug.sh
#
# Builds the library without optimisation in build-debug, and runs examples of every layer. Then
# links all of it in a way that fails if two types have one name. An optimised build hides that
# mistake, because it inlines their functions. LibTorch is included if scripts/test.sh --all has
# installed it. The compiler is GCC 11, the oldest that is supported, unless CXX names another GCC.
set -euo pipefail
BUILD_DIR=${BUILD_DIR:-build-debug}
source "$(dirname "$0")/common.sh"

if (($# > 0)); then
  usage
  exit
fi

install_packages "${test_packages[@]}"
# With the host compiler of scripts/test.sh, the CUDA kernels are in the compiler cache already.
cuda=("-DCMAKE_CUDA_HOST_COMPILER=$(command -v "${CXX:-c++}")")
if [[ -z ${CXX:-} ]]; then
  install_packages g++-11:g++-11
  export CXX=g++-11
fi
libraries=(cohort) torch=(-DCOHORT_LIBTORCH=OFF)
if [[ -x $cache_dir/torch/bin/python ]]; then
  libraries+=(cohort_libtorch)
  torch=(-DCOHORT_LIBTORCH=ON "-DCOHORT_TORCH_PYTHON=$cache_dir/torch/bin/python")
fi
# The objects hold the compiler's view of every type beside their code. Programs use only the code.
configure --log-level=WARNING -DCMAKE_BUILD_TYPE=Debug -DCOHORT_BUILD_BENCHMARKS=OFF "${torch[@]}" \
  -DCOHORT_BUILD_FORTRAN=OFF "${cuda[@]}" \
  '-DCMAKE_CXX_FLAGS_DEBUG=-g1 -flto -ffat-lto-objects' -DCMAKE_EXE_LINKER_FLAGS=-fno-lto
examples=(collectives first_steps remote_training remote_values resuming surrogate)
build --target "${libraries[@]}" "${examples[@]/#/manual_}" model_parallel_one_step

say "Testing"
allow_mpirun
timeout 100 mpirun -np 2 "$build_dir/bin/model_parallel_one_step"
"${ctest[@]}" --test-dir "$build_dir" --tests-regex "^manual\.($(IFS='|' && echo "${examples[*]}"))"

say "Looking for types that share a name"
mapfile -t archives < <(find "$build_dir/lib" -name libcohort.a -o -name libcohort_libtorch.a)
report=$build_dir/clashes.txt
# A build directory keeps its first compiler, and no other can read its objects.
compiler=$(sed -n 's/^CMAKE_CXX_COMPILER:[A-Z]*=//p' "$build_dir/CMakeCache.txt")
LC_ALL=C "$compiler" -r -nostdlib -flto -flinker-output=rel -Wodr -Wlto-type-mismatch \
  -Wl,--whole-archive "${archives[@]}" -o "$build_dir/whole.o" 2>"$report" || die "$(<"$report")"
# A coroutine's frame, whose name is mangled, has fields that each unit numbers in its own way.
if grep 'warning: ' "$report" | grep -v "type 'struct _Z"; then die "see $report"; fi
say "No findings"
