#!/usr/bin/env bash
# Usage: scripts/fuzz.sh [decoder] [safetensors] [checkpoint] [onnx] [SECONDS] [LIBFUZZER_OPTION]...
#
# Builds the named fuzz targets, or all, with clang, AddressSanitizer and UBSan, and runs each for
# SECONDS (default: 60). Corpora and any failing input stay in build-fuzz/fuzz.
set -euo pipefail
source "$(dirname "$0")/common.sh"

all_names=(decoder safetensors checkpoint onnx)
declare -A seeds_of=(
  [safetensors]='tests/fixtures/io/pytorch.safetensors'
  [checkpoint]='tests/fixtures/checkpoint/version-1/*'
  [onnx]='tests/fixtures/surrogate/residual.onnx'
)

names=() options=() seconds=60
for argument in "$@"; do
  if [[ $argument == -h || $argument == --help ]]; then
    usage
    exit
  elif [[ $argument == -* ]]; then
    options+=("$argument")
  elif [[ $argument =~ ^[1-9][0-9]*$ ]]; then
    seconds=$argument
  elif [[ " ${all_names[*]} " == *" $argument "* ]]; then
    names+=("$argument")
  else
    die "'$argument' is neither a positive number of seconds nor one of: ${all_names[*]}"
  fi
done
((${#names[@]} > 0)) || names=("${all_names[@]}")

install_packages "${test_packages[@]}" libclang-rt-dev
build_dir=build-fuzz
flags=(-O1 -gline-tables-only '-fsanitize=fuzzer-no-link,address,undefined'
  -fno-sanitize-recover=all)
# Clang 14 cannot compile a coroutine with that check, and instrumented loops do not vectorise.
flags+=(-fno-sanitize=function -Wno-pass-failed)
configure --log-level=WARNING -DCMAKE_CXX_COMPILER=clang++ -DCMAKE_BUILD_TYPE=Sanitized \
  -DCMAKE_CXX_FLAGS="${flags[*]}" -DCOHORT_{CUDA,LIBTORCH,BUILD_FORTRAN,BUILD_BENCHMARKS}=OFF
build --target "${names[@]/#/fuzz_}"

fuzz_dir=$build_dir/fuzz
for name in "${names[@]}"; do
  mkdir -p "$fuzz_dir/$name"
  for seed in ${seeds_of[$name]:-}; do cp "$seed" "$fuzz_dir/$name"; done

  say "Fuzzing the $name target for $seconds s"
  # No input of a few KiB has a reason to ask for 16 MiB at once.
  "$build_dir/bin/fuzz_$name" "$fuzz_dir/$name" -max_total_time="$seconds" -max_len=4096 \
    -malloc_limit_mb=16 -timeout=5 -artifact_prefix="$fuzz_dir/$name-" "${options[@]}"
done
