#!/usr/bin/env bash
# Usage: scripts/test-gpu.sh [--kit FILE] [--libtorch] [--simulated]
#        scripts/test-gpu.sh --pack FILE
#
# Builds in build-gpu, runs the tests with the label gpu, runs them again on two ranks that NCCL
# connects although they share a GPU, and times Cohort beside NCCL and PyTorch. It needs no network,
# and ends within ten minutes. The machine needs a compiler, CMake, the CUDA Toolkit and NCCL, which
# may be PyTorch's.
#   --pack FILE  on a machine with a network and micromamba: write MPI and the other dependencies
#                to FILE, and do nothing else
#   --kit FILE   build with what was packed into FILE
#   --libtorch   also test the LibTorch component, with the LibTorch of PYTHON
#   --simulated  rehearse on the simulated GPU, where times mean nothing
# BUILD_DIR names another build directory, and PYTHON a Python with PyTorch.
set -euo pipefail
start_dir=$PWD
BUILD_DIR=${BUILD_DIR:-build-gpu}
source "$(dirname "$0")/common.sh"

budget=590
device=gpu libtorch=false kit='' pack=''
absolute() { (cd "$start_dir" && realpath --canonicalize-missing "${1:?needs a file}"); }
while (($# > 0)); do
  case $1 in
    --kit) kit=$(absolute "${2:-}") && shift ;;
    --pack) pack=$(absolute "${2:-}") && shift ;;
    --libtorch) libtorch=true ;;
    --simulated) device=simulated ;;
    -h | --help)
      usage
      exit
      ;;
    *) die "unknown option $1; see --help" ;;
  esac
  shift
done

# MPICH, because it finds its parts wherever it is unpacked.
pack_kit() {
  have micromamba || die "--pack needs micromamba"
  local prefix=$cache_dir/gpu-kit
  rm -rf "$prefix"
  micromamba create --yes --quiet --prefix "$prefix" --override-channels --channel conda-forge \
    mpich 'openblas=*=pthreads*' fmt nlohmann_json xxhash cereal libboost-devel cli11 zlib \
    gtest gmock benchmark
  # Of Boost, only the one library and its few headers are needed.
  find "$prefix/lib" -maxdepth 1 -name 'libboost_*' ! -name 'libboost_context*' -delete
  find "$prefix/include/boost" -mindepth 1 -maxdepth 1 -type d ! -name context ! -name config \
    ! -name detail -exec rm -rf {} +
  echo "$prefix" >"$prefix/packed-at"
  XZ_OPT=${XZ_OPT:--3 -T0} tar --create --xz --file "$pack" --directory "$prefix" \
    --exclude 'libopenblas*.a' --exclude 'libmpi_abi*' --exclude 'libicui18n*' \
    --exclude '*perftest*' --exclude ./include/unicode --exclude ./share/doc --exclude ./share/man \
    ./packed-at ./bin/mpicxx ./bin/mpiexec ./bin/mpiexec.hydra ./bin/hydra_pmi_proxy \
    ./include ./lib ./share
  rm -rf "$prefix"
  say "Wrote $pack ($(du -m "$pack" | cut -f1) MiB)"
}

unpack_kit() {
  local prefix
  prefix=$(realpath --canonicalize-missing "$build_dir/kit")
  mkdir -p "$prefix"
  tar --extract --file "$kit" --directory "$prefix"
  sed -i "s|$(<"$prefix/packed-at")|$prefix|g" "$prefix/bin/mpicxx"
  # The wrapper would otherwise look for conda's own compiler.
  export MPICH_CXX=${CXX:-c++} PATH=$prefix/bin:$PATH
  cmake_options+=("-DCMAKE_PREFIX_PATH=$prefix" "-DMPI_CXX_COMPILER=$prefix/bin/mpicxx"
    "-DMPIEXEC_EXECUTABLE=$prefix/bin/mpiexec"
    "-DCMAKE_EXE_LINKER_FLAGS=-L$prefix/lib -Wl,-rpath,$prefix/lib")
}

# stage NAME SECONDS COMMAND...: a failure is noted, and the stages after it still run.
stage() {
  local name=$1 limit=$(($2 < budget - SECONDS ? $2 : budget - SECONDS))
  shift 2
  say "$name"
  if ((limit < 1)); then
    failed+=("$name (no time left)")
  else
    # timeout leaves the terminal's process group, so an interrupt must be passed on.
    timeout --kill-after=5 "$limit" "$@" &
    trap 'kill $! 2>/dev/null; exit 130' INT TERM
    wait $! || failed+=("$name (exit code $?)")
  fi
}

if [[ $pack ]]; then
  pack_kit
  exit
fi

python=${PYTHON:-python3}
cmake_options=(-DCOHORT_CUDA=ON)
failed=()
if [[ $device == gpu ]]; then
  nvidia-smi --list-gpus || die "there is no GPU here; --simulated needs none"
  cmake_options+=(-DCMAKE_CUDA_ARCHITECTURES=native)
  if $libtorch; then
    cmake_options+=(-DCOHORT_LIBTORCH=ON "-DCOHORT_TORCH_PYTHON=$(command -v "$python")")
  fi
else
  export SIMULATED_GPUS=1
fi
if [[ $kit ]]; then unpack_kit; fi
if [[ -z ${NCCL_ROOT:-} ]]; then
  NCCL_ROOT=$("$python" -c 'import nvidia.nccl as n; print(*n.__path__)' 2>/dev/null || true)
  export NCCL_ROOT
fi

configure "${cmake_options[@]}"
stage "Building" "$budget" cmake --build "$build_dir" --parallel "$jobs" \
  --target "${device}_tests" "cohort_${device}_benchmarks"
((${#failed[@]} == 0)) || die "failed: ${failed[*]}; another run resumes a build that ran out of time"
allow_mpirun
bin=$build_dir/bin
one=(mpiexec -n 1)
two=(mpiexec -n 2 scripts/share-gpu)

if [[ $device == gpu ]]; then
  stage "The job" 30 "${two[@]}" "$bin/cohort-info"
  stage "The tests" 150 ctest --test-dir "$build_dir" --label-regex '^gpu$' --parallel "$jobs" \
    --output-on-failure --no-tests=error
  benchmarks=.
else
  stage "The job" 30 "${two[@]}" "$bin/cohort-info_simulated" --bytes 64KiB
  benchmarks='8B|64KiB|coalesced|small'
fi
stage "Collectives over NCCL, on two ranks" 90 "${two[@]}" "$bin/gpu_comm_test_$device" --gtest_brief=1
stage "Training over NCCL, on two ranks" 150 "${two[@]}" "$bin/gpu_data_parallel_test_$device" --gtest_brief=1

benchmark=("$bin/cohort_${device}_benchmarks" "--benchmark_filter=$benchmarks")
stage "Benchmarks on one rank" 40 "${one[@]}" "${benchmark[@]}"
if [[ $device == gpu ]] && "$python" -c 'import torch' 2>/dev/null; then
  stage "PyTorch on one rank" 60 "${one[@]}" "$python" benchmarks/torch_gpu_peer.py
else
  say "Skipping PyTorch, which needs a GPU and a Python that has it"
fi
stage "Benchmarks on two ranks, whose times mean nothing if they share a GPU" 40 \
  "${two[@]}" "${benchmark[0]}" '--benchmark_filter=8B|64KiB|coalesced|small'

((${#failed[@]} == 0)) || die "failed: $(printf '\n  %s' "${failed[@]}")"
say "All passed in $SECONDS s"
