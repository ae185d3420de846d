#!/usr/bin/env bash
# Usage: scripts/test-fortran-compilers.sh [gfortran] [flang] [ifx] [CTEST_OPTION]...
#
# Runs the Fortran tests with the newest gfortran, flang and ifx, or with those that are named. Each
# comes from conda-forge, through micromamba, into ~/.cache/cohort, and is built in build-gfortran,
# build-flang or build-ifx. flang's run-time library comes from apt. The test that uses mpi_f08 is
# skipped if the compiler cannot read the system's module file.
set -euo pipefail
source "$(dirname "$0")/common.sh"

declare -A package_of=([gfortran]=gfortran [flang]=flang [ifx]=ifx_impl_linux-64)
parse_suite_options 'gfortran flang ifx' "$@"

install_packages "${test_packages[@]}"
allow_mpirun

failed=()
for compiler in "${variants[@]}"; do
  prefix=$cache_dir/$compiler
  build_dir=build-$compiler
  install_from_conda "$prefix" "${package_of[$compiler]}"
  # Each must link with the system's C library, as MPI does, and not with conda's older one.
  link_flags=
  case $compiler in
    gfortran) flags=--sysroot=/ ;;
    ifx) flags=-gcc-name=$(command -v gcc) ;;
    flang)
      flags='--no-default-config --sysroot=/'
      version=$("$prefix/bin/flang" -dumpversion)
      install_packages "libflang-${version%%.*}-dev"
      link_flags=-L$(dirname "$(dpkg -L "libflang-${version%%.*}-dev" | grep 'runtime\.a$')")
      ;;
  esac
  LDFLAGS=$link_flags configure -DCMAKE_Fortran_COMPILER="$prefix/bin/$compiler" \
    -DCMAKE_Fortran_FLAGS="$flags ${FFLAGS:-}" -DCMAKE_BUILD_RPATH="$prefix/lib" \
    -DCOHORT_{LIBTORCH,BUILD_BENCHMARKS,BUILD_EXAMPLES}=OFF
  build --target "${targets[@]:-fortran_tests}"
  say "Testing with $("$prefix/bin/$compiler" --version | sed -n 1p)"
  "${ctest[@]}" --test-dir "$build_dir" --label-regex '^fortran$' "${ctest_options[@]}" ||
    failed+=("$compiler")
done
((${#failed[@]} == 0)) || die "failed with: ${failed[*]}"
say "All passed with: ${variants[*]}"
