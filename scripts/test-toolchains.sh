#!/usr/bin/env bash
# Usage: scripts/test-toolchains.sh [oldest] [newest] [libcxx] [aarch64] [--target NAME]...
#                                   [CTEST_OPTION]...
#
# Builds the library and runs the core tests with each toolchain, or with those that are named:
#   oldest   GCC 11 for glibc 2.28, with MKL as the only BLAS, Intel MPI, CMake 3.22 and fmt 8
#   newest   the newest GCC, CMake, fmt, Boost and PyTorch
#   libcxx   Clang 18 with libc++, compiling each source by itself
#   aarch64  GCC for 64-bit Arm, with the tests under qemu-user
# They come from conda-forge (through micromamba), PyPI and Debian, and take about 10 GB in
# ~/.cache/cohort. Remove a toolchain's folder there to update it. Each is built in build-NAME.
#   --target NAME  build and test only that program; may be repeated
# Other options go to ctest. Needs an x86-64 machine.
set -euo pipefail
source "$(dirname "$0")/common.sh"

parse_suite_options 'oldest newest libcxx aarch64' "$@"

# install_from_pypi PREFIX PACKAGE..., into a virtual environment, unless they are there already.
install_from_pypi() {
  [[ -f $1/installed ]] && return
  say "Installing ${*:2} from PyPI into $1"
  python3 -m venv "$1"
  "$1/bin/pip" install --quiet "${@:2}"
  touch "$1/installed"
}

# Each of these functions installs a toolchain into $prefix, and adds to `options` and `programs`.

set_up_oldest() {
  install_from_conda "$prefix" gxx_linux-64=11 sysroot_linux-64=2.28 mkl-devel cmake=3.22 fmt=8 \
    nlohmann_json=3.9 boost-cpp=1.66 cereal xxhash gtest=1.11 gmock=1.11 eigen=3
  ln -sfn /usr/include/protozero "$prefix/include/protozero" # conda-forge lacks these headers.
  export I_MPI_ROOT=$cache_dir/intel-mpi
  install_from_pypi "$I_MPI_ROOT" impi-devel
  export CXX=$prefix/bin/x86_64-conda-linux-gnu-g++
  export I_MPI_CXX=$CXX FI_PROVIDER_PATH=$I_MPI_ROOT/lib LD_LIBRARY_PATH=$I_MPI_ROOT/lib
  PATH=$I_MPI_ROOT/bin:$prefix/bin:$PATH
  # The system's libraries are hidden, since they need its newer glibc and include another BLAS.
  options+=(-DCMAKE_PREFIX_PATH="$prefix" -DCMAKE_FIND_USE_CMAKE_SYSTEM_PATH=OFF
    -DMPI_CXX_COMPILER="$I_MPI_ROOT/bin/mpicxx" -DMPIEXEC_EXECUTABLE="$I_MPI_ROOT/bin/mpiexec")
  programs+=(comm_test rpc_test references_test)
}

set_up_newest() {
  install_from_conda "$prefix" gxx_linux-64 cmake fmt libboost-devel nlohmann_json gtest gmock
  install_from_pypi "$cache_dir/newest-torch" torch
  export CXX=$prefix/bin/x86_64-conda-linux-gnu-g++
  PATH=$prefix/bin:$PATH
  # It must link with the system's C library, as MPI does, and not with conda's older one.
  flags+=" --sysroot=/ -B/usr/lib/x86_64-linux-gnu -idirafter /usr/include/x86_64-linux-gnu"
  options+=(-DCMAKE_PREFIX_PATH="$prefix" -DCOHORT_LIBTORCH=ON
    -DCOHORT_TORCH_PYTHON="$cache_dir/newest-torch/bin/python")
  programs+=(libtorch_test torchscript_test)
}

set_up_libcxx() {
  install_from_conda "$prefix" clangxx=18 libcxx-devel=18
  export CXX=$prefix/bin/clang++
  # The system's C++ libraries are for libstdc++. The tests' std::jthread is experimental here.
  flags+=" --no-default-config --sysroot=/ -stdlib=libc++ -fexperimental-library -DFMT_HEADER_ONLY"
  export LDFLAGS="-L$prefix/lib -Wl,-rpath,$prefix/lib,--as-needed ${LDFLAGS:-}"
  if [[ ! -d $prefix/googletest ]]; then
    say "Building GoogleTest with libc++"
    cmake -S /usr/src/googletest -B "$prefix/googletest-build" -G Ninja --log-level=WARNING \
      -DCMAKE_CXX_FLAGS="$flags" -DCMAKE_INSTALL_PREFIX="$prefix/googletest"
    cmake --build "$prefix/googletest-build" --parallel "$jobs" --target install >/dev/null
  fi
  options+=(-DGTest_ROOT="$prefix/googletest" -DBoost_USE_STATIC_LIBS=ON -DCOHORT_UNITY_BUILD=OFF)
  programs+=(serial_test rpc_test)
}

set_up_aarch64() {
  install_packages g++-aarch64-linux-gnu qemu-user mmdebstrap
  if [[ ! -f $prefix/installed ]]; then
    say "Unpacking Debian's libraries for arm64 into $prefix"
    rm -rf "$prefix"
    # The machine's own release, so that its mpirun can start programs that use this Open MPI.
    mmdebstrap --quiet --variant=extract --architectures=arm64 \
      --include=libstdc++6,libc6-dev,libopenmpi-dev,libopenblas-serial-dev,libfmt-dev,libgmock-dev \
      --include=nlohmann-json3-dev,libcereal-dev,libboost-context-dev,libxxhash-dev,libeigen3-dev \
      --include=libprotozero-dev "$(sed -n 's/^VERSION_CODENAME=//p' /etc/os-release)" "$prefix"
    touch "$prefix/installed"
  fi
  local lib=$prefix/usr/lib/aarch64-linux-gnu
  export CXX=aarch64-linux-gnu-g++ QEMU_LD_PREFIX=$prefix
  # qemu-user lacks process_vm_readv, with which Open MPI 4 and 5 would reach other ranks' memory.
  export OMPI_MCA_btl_vader_single_copy_mechanism=emulated OMPI_MCA_smsc=^cma
  # With this GCC would fuse multiplies and adds, if the build let it, and so change pinned results.
  flags+=" -O1 -fexpensive-optimizations"
  options+=(-DCMAKE_SYSTEM_NAME=Linux -DCMAKE_SYSTEM_PROCESSOR=aarch64 -DCMAKE_SYSROOT="$prefix"
    -DCMAKE_FIND_ROOT_PATH_MODE_PROGRAM=NEVER -DCMAKE_FIND_ROOT_PATH_MODE_{PACKAGE,INCLUDE}"=ONLY"
    -DCMAKE_CROSSCOMPILING_EMULATOR=qemu-aarch64 -DMPIEXEC_PREFLAGS=qemu-aarch64
    -DMPI_CXX_HEADER_DIR="$lib/openmpi/include" -DMPI_CXX_LIB_NAMES=mpi
    -DMPI_mpi_LIBRARY="$lib/openmpi/lib/libmpi.so"
    -DCOHORT_CBLAS_LIBRARIES="$lib/openblas-serial/libopenblas.so"
    -DCOHORT_CBLAS_INCLUDE_DIR="$prefix/usr/include/aarch64-linux-gnu/openblas-serial")
  programs+=(references_test)
}

# Neither can be seen in a test's results: qemu keeps x86's stronger order of memory accesses.
check_arm_instructions() {
  local wanted listing=$build_dir/instructions.txt
  aarch64-linux-gnu-objdump --disassemble --demangle "$build_dir/lib/libcohort.a" >"$listing"
  for wanted in 'fmla\s+v[0-9]+\.4s' 'fmla\s+v[0-9]+\.2d' 'dmb\s+oshst' 'dmb\s+oshld'; do
    grep -qE "$wanted" "$listing" || die "the library has no instruction like '$wanted'"
  done
}

test_toolchain() {
  prefix=$cache_dir/$1 build_dir=build-$1 flags=${CXXFLAGS:-}
  programs=(core_test tensor_test predictor_test)
  options=(-DCOHORT_{CUDA,LIBTORCH,BUILD_BENCHMARKS,BUILD_EXAMPLES,BUILD_FORTRAN}"=OFF")
  "set_up_$1"
  ((${#targets[@]} == 0)) || programs=("${targets[@]}")
  # A build type that CMake does not know adds no options, and so keeps the assertions.
  configure -DCMAKE_BUILD_TYPE=None -DCMAKE_CXX_FLAGS="$flags" -DCOHORT_WERROR=ON "${options[@]}"
  build --target "${programs[@]}"
  if [[ $1 == aarch64 ]]; then check_arm_instructions; fi
  say "Testing with $1"
  # On one host: through shared memory, through MPI, and through both.
  local runs='(_baseline|_avx2|\.shm\.[23]|\.mpi\.[23]|\.hybrid\.4)?'
  "${ctest[@]}" --test-dir "$build_dir" \
    --tests-regex "^($(IFS='|' && echo "${programs[*]}"))$runs\$" "${ctest_options[@]}"
}

install_packages "${test_packages[@]}" python3-venv
allow_mpirun

failed=()
for toolchain in "${variants[@]}"; do
  # A subshell keeps each toolchain's variables to itself. Under `||` it would ignore errors.
  set +e
  (set -e && test_toolchain "$toolchain")
  status=$?
  set -e
  ((status == 0)) || failed+=("$toolchain")
done
((${#failed[@]} == 0)) || die "failed with: ${failed[*]}"
say "All passed with: ${variants[*]}"
