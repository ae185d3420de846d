#!/usr/bin/env bash
# Usage: scripts/fuzz.sh [SECONDS] [LIBFUZZER_OPTION]...
#
# Builds the object decoder's fuzz target with clang, AddressSanitizer and UBSan, and runs it for
# SECONDS (default: 60). The corpus and any failing input stay in BUILD_DIR/fuzz (default: build).
set -euo pipefail
source "$(dirname "$0")/common.sh"

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  usage
  exit
fi
seconds=${1:-60}
[[ $seconds =~ ^[1-9][0-9]*$ ]] || die "SECONDS must be a positive whole number, not '$seconds'"

install_packages clang:clang++ libclang-rt-dev libfmt-dev libcereal-dev ccache:ccache

fuzz_dir=$build_dir/fuzz
mkdir -p "$fuzz_dir/corpus"
flags=(-std=c++20 -O1 -gline-tables-only "-fsanitize=fuzzer,address,undefined"
  -fno-sanitize-recover=all -Iinclude -Ilib -Itests)
# The decoder needs no MPI, and only a corner of the tensor layer.
sources=(tests/serial/fuzz_decoder.cpp lib/serial/*.cpp lib/core/{memory,view}.cpp
  lib/tensor/{serial,tensor}.cpp)

say "Building"
objects=()
for source in "${sources[@]}"; do
  objects+=("$fuzz_dir/${source//\//_}.o")
  ccache clang++ "${flags[@]}" -ffunction-sections -c "$source" -o "${objects[-1]}"
done
clang++ "${flags[@]}" -Wl,--gc-sections "${objects[@]}" -lfmt -o "$fuzz_dir/fuzz_decoder"

say "Fuzzing for $seconds s"
# No input of 4 KiB has a reason to ask for 16 MiB at once.
"$fuzz_dir/fuzz_decoder" "$fuzz_dir/corpus" -max_total_time="$seconds" -max_len=4096 \
  -malloc_limit_mb=16 -timeout=5 -artifact_prefix="$fuzz_dir/" "${@:2}"
