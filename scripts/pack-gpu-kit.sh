#!/usr/bin/env bash
# Usage: scripts/pack-gpu-kit.sh [FILE]
#
# Packs what scripts/test-gpu.sh --kit needs on a machine without a network: MPI, the other
# dependencies and Fashion-MNIST. FILE is kit.tar.xz by default. Needs micromamba.
set -euo pipefail
start_dir=$PWD
source "$(dirname "$0")/common.sh"

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  usage
  exit
fi
kit=$(cd "$start_dir" && realpath "${1:-kit.tar.xz}")
have micromamba || die "this needs micromamba"
install_packages dataset-fashion-mnist binutils:strip xz-utils:xz libprotozero-dev
prefix=$(mktemp --directory)/kit
trap 'rm -rf "${prefix%/kit}"' EXIT

# MPICH, because it finds its parts wherever it is unpacked. Copies, because they are stripped.
micromamba create --yes --quiet --always-copy --prefix "$prefix" --override-channels \
  --channel conda-forge mpich=5.0.2 ucx=1.22.0 'openblas=0.3.34=pthreads*' fmt=12.2.0 \
  nlohmann_json=3.12.0 xxhash=0.8.3 cereal=1.3.2 cli11=2.7.2 zlib=1.3.2 gtest=1.17.0 gmock=1.17.0 \
  benchmark=1.9.5 libboost-devel=1.91.0

cd "$prefix"
# conda-forge has no protozero, which is only headers.
cp -r /usr/include/protozero include
# Of Boost, only the one library and its few headers are needed.
find lib -maxdepth 1 -name 'libboost_*' ! -name 'libboost_context*' -delete
find include/boost -mindepth 1 -maxdepth 1 -type d ! -name context ! -name config ! -name detail \
  -exec rm -rf {} +
# UCX's modules are for networks and for CUDA, which MPI must leave alone.
rm -rf lib/ucx lib/libmpi_abi* lib/libmpifort* lib/libicui18n* lib/lib{openblas,nl,mpi}*.a \
  include/unicode share/doc share/man
find lib -type f -name '*.so*' -size +200k -exec strip --strip-unneeded {} +
cp --recursive /usr/share/datasets/fashion-mnist share/
gunzip share/fashion-mnist/*.gz
echo "$prefix" >packed-at
XZ_OPT=${XZ_OPT:--6 -T0} tar --create --xz --file "$kit" packed-at \
  bin/{mpicc,mpicxx,mpiexec,mpiexec.hydra,hydra_pmi_proxy} include lib share
say "Wrote $kit ($(du -m "$kit" | cut -f1) MiB)"
