#!/usr/bin/env bash
# Usage: scripts/test-under-load.sh [ROUNDS] [CTEST_OPTION]...
#
# Runs the tests that many times (default: 20), in random order, beside a busy loop for each core.
# This brings out races. Every round runs, and the log of one that fails is kept in the build
# directory. Run scripts/test.sh --all first, or the heavy suites are skipped.
set -euo pipefail
source "$(dirname "$0")/common.sh"

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  usage
  exit
fi
rounds=20
if [[ ${1:-} =~ ^[0-9]+$ ]]; then rounds=$((10#$1)) && shift; fi
((rounds > 0)) || die "ROUNDS must be at least 1"

install_packages "${test_packages[@]}"
configure -DCOHORT_BUILD_TESTS=ON -DCOHORT_BUILD_EXAMPLES=ON
build --target all
allow_mpirun

# Each loop ends with this script, however that ends.
for ((core = 0; core < jobs; ++core)); do
  while kill -0 $$ 2>/dev/null; do :; done &
done

failed=()
for ((round = 1; round <= rounds; ++round)); do
  log=$build_dir/under-load-$round.log
  start=$SECONDS
  if "${ctest[@]}" --test-dir "$build_dir" --schedule-random "$@" >"$log" 2>&1; then
    say "Round $round of $rounds passed in $((SECONDS - start)) s"
    rm "$log"
  else
    say "Round $round of $rounds failed: see $log"
    failed+=("$round")
  fi
done
((${#failed[@]} == 0)) || die "failed in rounds: ${failed[*]}"
