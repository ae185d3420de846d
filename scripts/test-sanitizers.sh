#!/usr/bin/env bash
# Usage: scripts/test-sanitizers.sh [address] [thread] [--target NAME]... [CTEST_OPTION]...
#
# Runs the tests under both sets of sanitizers, or under the one that is named. Any finding fails.
#   address        AddressSanitizer, with leaks, and UndefinedBehaviorSanitizer, in build-address
#   thread         ThreadSanitizer, in build-thread, on the C and C++ test programs
#   --target NAME  build only that program; may be repeated
# LibTorch's tests are skipped, since a stock LibTorch is not instrumented.
# Other options go to ctest, as in: scripts/test-sanitizers.sh thread --target comm_test -R ^comm_test
set -euo pipefail
source "$(dirname "$0")/common.sh"

declare -A flags_of=(
  [address]='-fsanitize=address,undefined -fno-sanitize-recover=all -D_GLIBCXX_ASSERTIONS'
  [thread]=-fsanitize=thread
)
# ThreadSanitizer cannot see how GNU's OpenMP, which the Fortran tests use, orders its threads.
declare -A labels_left_out=(
  [address]='project|slurm'
  [thread]='project|slurm|examples|jobs|tools|hosts|fortran'
)
parse_suite_options 'address thread' "$@"

install_packages "${test_packages[@]}"
allow_mpirun
suppressions=$PWD/tests/slow
export ASAN_OPTIONS=detect_stack_use_after_return=1:allocator_may_return_null=1:verify_asan_link_order=0
# GCC 12's leak check misreads a thread-local block that lies 16 bytes into a page, and crashes.
ASAN_OPTIONS+=:intercept_tls_get_addr=0
export LSAN_OPTIONS=suppressions=$suppressions/mpi_leaks.supp:print_suppressions=0
export UBSAN_OPTIONS=print_stacktrace=1
export TSAN_OPTIONS=suppressions=$suppressions/mpi_races.supp:allocator_may_return_null=1

failed=()
for sanitizer in "${variants[@]}"; do
  build_dir=build-$sanitizer
  # Only an instrumented caller's stack shows when the library overruns an array or outlives it.
  configure -DCMAKE_BUILD_TYPE=Sanitized -DCOHORT_BUILD_BENCHMARKS=OFF -DCOHORT_LIBTORCH=OFF \
    -DCMAKE_{C,CXX,Fortran}_FLAGS="-O1 -g1 -fno-omit-frame-pointer ${flags_of[$sanitizer]}"
  build --target "${targets[@]:-all}"
  # A leak in one of MPI's plug-ins can be told from ours only while the plug-in is loaded.
  echo 'extern "C" int dlclose(void*) { return 0; }' |
    "${CXX:-c++}" -shared -fPIC -x c++ -o "$build_dir/keep_plugins.so" -
  export LD_PRELOAD=$PWD/$build_dir/keep_plugins.so
  say "Testing with the $sanitizer sanitizer"
  # Older sanitizers crash at start-up under the address randomisation of newer kernels.
  fixed_addresses=(setarch --addr-no-randomize)
  "${fixed_addresses[@]}" true 2>/dev/null || fixed_addresses=()
  "${fixed_addresses[@]}" ctest --test-dir "$build_dir" --output-on-failure --no-tests=error \
    --label-exclude "^(${labels_left_out[$sanitizer]})\$" "${ctest_options[@]}" ||
    failed+=("$sanitizer")
  unset LD_PRELOAD
done
((${#failed[@]} == 0)) || die "failed with: ${failed[*]}"
say "No findings with: ${variants[*]}"
