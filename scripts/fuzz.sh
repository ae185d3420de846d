#!/usr/bin/env bash
# Usage: scripts/fuzz.sh [decoder] [safetensors] [checkpoint] [SECONDS] [LIBFUZZER_OPTION]...
#
# Builds the named fuzz targets, or all, with clang, AddressSanitizer and UBSan, and runs each for
# SECONDS (default: 60). Corpora and any failing input stay in BUILD_DIR/fuzz (default: build).
set -euo pipefail
source "$(dirname "$0")/common.sh"

# What reads the bytes is instrumented. The rest comes from the ordinary library.
declare -A sources_of=(
  [decoder]='tests/serial/fuzz_decoder.cpp lib/serial/*.cpp lib/tensor/serial.cpp'
  [safetensors]='tests/io/fuzz_safetensors.cpp lib/io/*.cpp'
  [checkpoint]='tests/checkpoint/fuzz_checkpoint.cpp lib/io/*.cpp lib/checkpoint/manifest.cpp
    lib/checkpoint/shard_file.cpp lib/checkpoint/stored_checkpoint.cpp'
)
declare -A seeds_of=(
  [safetensors]='tests/fixtures/io/pytorch.safetensors'
  [checkpoint]='tests/fixtures/checkpoint/version-1/*'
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
  elif [[ " ${!sources_of[*]} " == *" $argument "* ]]; then
    names+=("$argument")
  else
    die "'$argument' is neither a positive number of seconds nor one of: ${!sources_of[*]}"
  fi
done
((${#names[@]} > 0)) || names=("${!sources_of[@]}")

install_packages "${example_packages[@]}" clang:clang++ libclang-rt-dev ccache:ccache
configure --log-level=WARNING
build --target cohort

fuzz_dir=$build_dir/fuzz
library_dir=$(realpath "$build_dir/lib")
libraries=(-L"$library_dir" "-Wl,-rpath,$library_dir" -lcohort -lfmt)
cudart=$(sed -n 's/^CUDA_cudart_static_LIBRARY:FILEPATH=//p' "$build_dir/CMakeCache.txt")
if [[ -f $cudart ]]; then libraries+=("$cudart"); fi
flags=(-std=c++20 -O1 -gline-tables-only "-fsanitize=fuzzer,address,undefined"
  -fno-sanitize-recover=all -Iinclude -Ilib -Itests)

for name in "${names[@]}"; do
  say "Building the $name target"
  mkdir -p "$fuzz_dir/$name"
  objects=()
  for source in ${sources_of[$name]} lib/core/view.cpp; do
    objects+=("$fuzz_dir/${source//\//_}.o")
    ccache clang++ "${flags[@]}" -c "$source" -o "${objects[-1]}"
  done
  clang++ "${flags[@]}" "${objects[@]}" "${libraries[@]}" -o "$fuzz_dir/fuzz_$name"
  for seed in ${seeds_of[$name]:-}; do cp "$seed" "$fuzz_dir/$name"; done

  say "Fuzzing it for $seconds s"
  # No input of a few KiB has a reason to ask for 16 MiB at once.
  "$fuzz_dir/fuzz_$name" "$fuzz_dir/$name" -max_total_time="$seconds" -max_len=4096 \
    -malloc_limit_mb=16 -timeout=5 -artifact_prefix="$fuzz_dir/$name-" "${options[@]}"
done
