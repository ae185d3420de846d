#!/usr/bin/env bash
# Usage: scripts/soak.sh [SECONDS [SEED]]
#
# Runs the soak program for that long (default: 600) on four ranks of one host, and then on two
# hosts. The seed (default: the time) fixes the work and the delays, though not the threads' order.
# An even seed also delays and reorders remote calls.
set -euo pipefail
source "$(dirname "$0")/common.sh"

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  usage
  exit
fi
seconds=${1:-600} seed=${2:-$(date +%s)}
[[ $seconds$seed =~ ^[0-9]+$ ]] || die "SECONDS and SEED must be whole numbers"

install_packages "${test_packages[@]}" iproute2
configure -DCOHORT_BUILD_TESTS=ON
build --target soak
allow_mpirun
# A hang then names its operation within a minute.
export COHORT_TIMEOUT=60 OPENBLAS_NUM_THREADS=1
limit=$((seconds + 180))
directory=$(mktemp -d "$build_dir/soak.XXXXXX")
trap 'rm -rf "$directory"' EXIT
program=("$build_dir/bin/soak" "$seconds" "$seed" "$directory")

say "One host, seed $seed"
timeout "$limit" mpirun -n 4 "${program[@]}"
say "Two hosts, seed $seed"
scripts/two-hosts --timeout "$limit" 2+2 "${program[@]}"
