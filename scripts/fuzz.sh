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

install_packages "${example_packages[@]}" clang:clang++ libclang-rt-dev ccache:ccache
configure --log-level=WARNING
build --target cohort

fuzz_dir=$build_dir/fuzz
mkdir -p "$fuzz_dir/corpus"
flags=(-std=c++20 -O1 -gline-tables-only "-fsanitize=fuzzer,address,undefined"
  -fno-sanitize-recover=all -Iinclude -Ilib -Itests)
# What reads the bytes is instrumented. The rest comes from the ordinary library.
sources=(tests/serial/fuzz_decoder.cpp lib/serial/*.cpp lib/tensor/serial.cpp lib/core/view.cpp)
library_dir=$(realpath "$build_dir/lib")

say "Building the fuzz target"
objects=()
for source in "${sources[@]}"; do
  objects+=("$fuzz_dir/${source//\//_}.o")
  ccache clang++ "${flags[@]}" -c "$source" -o "${objects[-1]}"
done
clang++ "${flags[@]}" "${objects[@]}" -L"$library_dir" -Wl,-rpath,"$library_dir" -lcohort -lfmt \
  -o "$fuzz_dir/fuzz_decoder"

say "Fuzzing for $seconds s"
# No input of 4 KiB has a reason to ask for 16 MiB at once.
"$fuzz_dir/fuzz_decoder" "$fuzz_dir/corpus" -max_total_time="$seconds" -max_len=4096 \
  -malloc_limit_mb=16 -timeout=5 -artifact_prefix="$fuzz_dir/" "${@:2}"
