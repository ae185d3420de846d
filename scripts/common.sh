# shellcheck shell=bash
# What demo.sh, test.sh and lint.sh share. Sourcing this moves to the top of the repository.

cd "$(dirname "${BASH_SOURCE[0]}")/.." || exit

build_dir=${BUILD_DIR:-build}
# shellcheck disable=SC2034  # for the scripts that source this file
cache_dir=${XDG_CACHE_HOME:-$HOME/.cache}/cohort
# nproc would obey these two variables.
jobs=$(env -u OMP_NUM_THREADS -u OMP_THREAD_LIMIT nproc)

# PACKAGE, or PACKAGE:COMMAND where a command of that name from any source will do.
example_packages=(
  g++:c++ cmake:cmake ninja-build:ninja openmpi-bin:mpirun libopenmpi-dev:mpicxx libopenblas-dev
  libfmt-dev nlohmann-json3-dev libcereal-dev libboost-context-dev libxxhash-dev
  libprotozero-dev libcli11-dev zlib1g-dev
)
# shellcheck disable=SC2034  # for the scripts that source this file
test_packages=(
  gfortran:gfortran
  "${example_packages[@]}" ccache:ccache git:git python3 libgtest-dev libgmock-dev
  librapidcheck-dev libeigen3-dev libbenchmark-dev libboost-mpi-dev libboost-serialization-dev
  xxhash clang:clang++ make:make pkgconf:pkg-config
)

say() { echo "==> $*"; }

die() {
  echo "${0##*/}: $*" >&2
  exit 1
}

have() { command -v "$1" >/dev/null; }

# Prints the comment at the top of the running script.
usage() { sed -n '2,/^[^#]/s/^# \{0,1\}//p' "scripts/${0##*/}"; }

# parse_suite_options 'VARIANT...' [VARIANT | --target NAME | CTEST_OPTION]...
# Sets the arrays variants (all of them, if none is named), targets and ctest_options.
parse_suite_options() {
  local known=$1
  shift
  variants=() targets=() ctest_options=()
  while (($# > 0)); do
    case $1 in
      --target) targets+=("${2:?needs a name}") && shift ;;
      -h | --help)
        usage
        exit
        ;;
      *) if [[ " $known " == *" $1 "* ]]; then variants+=("$1"); else ctest_options+=("$1"); fi ;;
    esac
    shift
  done
  ((${#variants[@]} > 0)) || read -ra variants <<<"$known"
}

is_root() { [[ $(id -u) == 0 ]]; }

as_root() {
  if is_root; then "$@"; else sudo "$@"; fi
}

apt_install() {
  as_root env DEBIAN_FRONTEND=noninteractive \
    apt-get install --yes -qq --no-install-recommends -o DPkg::Lock::Timeout=300 "$@"
}

apt_knows() { apt-get install --simulate -qq --no-install-recommends "$@" >/dev/null 2>&1; }

is_ubuntu() { grep -qiE '^ID(_LIKE)?=.*ubuntu' /etc/os-release; }

is_installed() {
  if [[ $1 == *:* ]] && have "${1#*:}"; then return 0; fi
  [[ $(dpkg-query -W -f '${db:Status-Status}' "${1%:*}" 2>/dev/null) == installed* ]]
}

# Installs those of the packages that are missing.
install_packages() {
  local entry missing=()
  for entry in "$@"; do is_installed "$entry" || missing+=("${entry%:*}"); done
  ((${#missing[@]} > 0)) || return 0

  if ! have apt-get; then
    say "No apt here, so going on as if these were installed: ${missing[*]}"
    return
  fi
  if ! is_root && ! have sudo; then
    die "there is no sudo; as root, run: apt-get update && apt-get install ${missing[*]}"
  fi
  say "Installing with apt$(is_root || echo ', through sudo'): ${missing[*]}"
  if apt_knows "${missing[@]}" && apt_install "${missing[@]}"; then return; fi

  say "Updating apt's package lists"
  as_root apt-get update -qq
  if ! apt_knows "${missing[@]}" && is_ubuntu; then
    say "Enabling Ubuntu's universe component, which holds some of them"
    have add-apt-repository || apt_install software-properties-common
    as_root add-apt-repository --yes universe
  fi
  apt_install "${missing[@]}"
}

# Installs those that are missing of packages whose services have their names, such as munge. Debian
# would start each service, now and at every boot.
install_without_services() (
  local entry added=() policy=/usr/sbin/policy-rc.d
  for entry in "$@"; do is_installed "$entry" || added+=("${entry%:*}"); done
  ((${#added[@]} > 0)) || return 0
  # Package scripts ask this program before they start a service. A machine's own stays in charge.
  if [[ ! -e $policy ]] && have apt-get && { is_root || have sudo; }; then
    trap 'as_root rm -f /usr/sbin/policy-rc.d' EXIT
    printf '#!/bin/sh\nexit 101\n' | as_root install /dev/stdin "$policy"
  fi
  install_packages "$@"
  for entry in "${added[@]}"; do
    if have systemctl && [[ -f /lib/systemd/system/$entry.service ]]; then
      as_root systemctl --quiet disable "$entry"
    fi
  done
)

# install_from_conda PREFIX PACKAGE..., unless they are there already.
install_from_conda() {
  [[ -f $1/installed ]] && return
  have micromamba || die "micromamba is needed to install ${*:2}, and is not on the PATH"
  say "Installing ${*:2} from conda-forge into $1"
  # An interrupted installation leaves a directory that micromamba refuses.
  rm -rf "$1"
  micromamba create --yes --quiet --prefix "$1" --override-channels --channel conda-forge "${@:2}"
  touch "$1/installed"
}

# Configures the build directory, passing its arguments to CMake.
configure() {
  local options=()
  # A directory that exists keeps its generator.
  if [[ ! -f $build_dir/CMakeCache.txt ]] && have ninja; then options+=(-G Ninja); fi
  if have ccache; then options+=(-DCMAKE_{CXX,CUDA}_COMPILER_LAUNCHER=ccache); fi
  say "Configuring in $build_dir"
  cmake -S . -B "$build_dir" "${options[@]}" "$@"
}

build() {
  say "Building"
  # So that ccache finds the unity files of one build directory in another.
  CCACHE_BASEDIR=${CCACHE_BASEDIR:-$(realpath "$build_dir")} \
    cmake --build "$build_dir" --parallel "$jobs" "$@"
}

# About six processes at a time, even on two cores, since many tests mostly wait for a timeout.
# shellcheck disable=SC2034  # for the scripts that source this file
ctest=(ctest --output-on-failure --no-tests=error --parallel 6)

# Lets Open MPI 4 and 5 run as root and with more ranks than cores. Other MPIs do so anyway.
allow_mpirun() {
  export OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1
  export OMPI_MCA_rmaps_base_oversubscribe=1 PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe
}
