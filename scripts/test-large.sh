#!/usr/bin/env bash
# Usage: scripts/test-large.sh [GTEST_OPTION]...
#
# Sends tensors of more than 2^31 elements and objects of more than 2 GiB between two ranks, with
# shared memory on and off, and checks every value. Needs 14 GiB of free memory.
# Options go to the test programs: `--gtest_filter='*AllReduce'` runs one test.
# BUILD_DIR names the build directory (default: build).
set -euo pipefail
source "$(dirname "$0")/common.sh"

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  usage
  exit
fi

needed_gib=14
free_gib=$(awk '/^MemAvailable:/ { print int($2 / 2^20) }' /proc/meminfo)
((free_gib >= needed_gib)) || die "needs $needed_gib GiB of free memory, and there are $free_gib"

programs=(large_tensor_tests large_object_tests)
install_packages "${test_packages[@]}"
configure -DCOHORT_BUILD_TESTS=ON
build --target "${programs[@]}"

mpiexec=$(sed -n 's/^MPIEXEC_EXECUTABLE:[A-Z]*=//p' "$build_dir/CMakeCache.txt")
allow_mpirun
failed=()
for program in "${programs[@]}"; do
  for sharing in on off; do
    say "$program, with shared memory $sharing"
    COHORT_SHARED_MEMORY=$sharing timeout --foreground --kill-after=10 900 \
      "$mpiexec" -n 2 "$build_dir/bin/$program" "$@" || failed+=("$program ($sharing)")
  done
done
((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
say "All passed"
