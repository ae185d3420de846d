#!/usr/bin/env bash
# Usage: scripts/demo.sh [OPTION]...
#
# Installs what is missing, builds the Fashion-MNIST example and trains it on two ranks.
# Options go to the example; `build/bin/train_fashion_mnist --help` lists them.
# BUILD_DIR names the build directory (default: build).
set -euo pipefail
caller_dir=$PWD
source "$(dirname "$0")/common.sh"

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  usage
  exit
fi

install_packages "${example_packages[@]}" dataset-fashion-mnist
configure -DCOHORT_BUILD_EXAMPLES=ON
build --target train_fashion_mnist
program=$(realpath "$build_dir/bin/train_fashion_mnist")

# Ranks write to mpirun, so only this script knows for sure where the output ends up.
progress=lines
if [[ -t 1 && ${TERM:-dumb} != dumb ]]; then progress=bar; fi

say "Training: mpirun -np 2 $build_dir/bin/train_fashion_mnist $*"
allow_mpirun
cd "$caller_dir"
exec mpirun -np 2 "$program" --progress "$progress" "$@"
