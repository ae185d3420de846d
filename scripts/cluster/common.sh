# shellcheck shell=bash
# What the scripts that make a test cluster share.

PATH=$PATH:/usr/sbin:/sbin

refuse() {
  echo "${0##*/}: $*" >&2
  exit 2
}

skip() {
  echo "${0##*/}: skipped: $*" >&2
  exit 77
}

show_help() { exec sed -n '2,/^[^#]/s/^# \{0,1\}//p' "$0"; }
