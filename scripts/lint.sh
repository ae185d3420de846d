#!/usr/bin/env bash
# Usage: scripts/lint.sh [FILE]...
#
# Installs what is missing and runs clang-format, clang-tidy, shellcheck, ruff and mypy on the
# files, or on all that git does not ignore. It changes none of them.
# BUILD_DIR names the build directory (default: build).
set -euo pipefail
caller_dir=$PWD
source "$(dirname "$0")/common.sh"

python_tools=(ruff==0.14.0 mypy==1.18.2)
python_tools_dir=$cache_dir/linters

if [[ ${1:-} == -h || ${1:-} == --help ]]; then
  usage
  exit
fi

install_packages "${test_packages[@]}" clang-format:clang-format shellcheck:shellcheck python3-venv

# This version skips the system's headers, which makes it three times as fast as Debian 12's own.
clang_tidy=clang-tidy-22
have "$clang_tidy" || apt_knows "$clang_tidy" || clang_tidy=clang-tidy
install_packages "$clang_tidy:$clang_tidy"

install_python_tools() {
  local stamp=$python_tools_dir/installed
  [[ -f $stamp && $(<"$stamp") == "${python_tools[*]}" ]] && return
  say "Installing with pip into $python_tools_dir: ${python_tools[*]}"
  python3 -m venv --clear "$python_tools_dir"
  "$python_tools_dir/bin/pip" install --quiet --disable-pip-version-check "${python_tools[@]}"
  echo "${python_tools[*]}" >"$stamp"
}

files=()
for argument in "$@"; do
  [[ $argument == /* ]] || argument=$caller_dir/$argument
  [[ -f $argument ]] || die "$argument is not a file"
  files+=("$(realpath --relative-to=. "$argument")")
done
if (($# == 0)); then
  listing=$(git ls-files --cached --others --exclude-standard)
  mapfile -t files <<<"$listing"
fi

cpp=() shell=() python=() typed_python=()
for file in "${files[@]}"; do
  [[ -f $file ]] || continue
  case $file in
    *.cpp | *.hpp | *.h | *.c | *.cu | *.cuh) cpp+=("$file") ;;
    *.sh) shell+=("$file") ;;
    tests/*.py) python+=("$file") ;;
    *.py) python+=("$file") typed_python+=("$file") ;;
    *)
      if head -n 1 "$file" | grep -qaE '^#!.*\b(ba)?sh$'; then shell+=("$file"); fi
      if head -n 1 "$file" | grep -qaE '^#!.*python3$'; then
        python+=("$file") typed_python+=("$file")
      fi
      ;;
  esac
done

# Every linter runs, so that one pass shows all there is to fix.
failed=()
check() {
  local name=$1
  shift
  say "$name"
  "$@" || failed+=("$name")
}

if ((${#shell[@]} > 0)); then
  check shellcheck shellcheck --external-sources --source-path=SCRIPTDIR "${shell[@]}"
fi
if ((${#python[@]} > 0)); then
  install_python_tools
  check "ruff format" "$python_tools_dir/bin/ruff" format --diff --quiet "${python[@]}"
  check "ruff check" "$python_tools_dir/bin/ruff" check --quiet "${python[@]}"
fi
if ((${#typed_python[@]} > 0)); then
  check mypy "$python_tools_dir/bin/mypy" "${typed_python[@]}"
fi
if ((${#cpp[@]} > 0)); then
  check clang-format clang-format --dry-run --Werror "${cpp[@]}"
  configure --log-level=WARNING
  check clang-tidy python3 scripts/clang_tidy.py --program "$clang_tidy" --jobs "$jobs" \
    --build-dir "$build_dir" --cache-dir "$cache_dir/clang-tidy" "${cpp[@]}"
fi

((${#failed[@]} == 0)) || die "failed: ${failed[*]}"
say "No findings"
