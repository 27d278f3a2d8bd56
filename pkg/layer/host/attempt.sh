# shellcheck shell=sh disable=SC2034 # The script that reads this file exits with $failed.
# Lets a script go on after one of its steps has failed.

failed=0
exec 3>&2

say() { printf '%s\n' "$1" >&3; }

fail() {
  printf '%s\n' "$1" >&2
  exit 1
}

# attempt SUBJECT COMMAND...: a failure ends COMMAND, and fails the run once the rest is done.
# Never call this in a condition, where the shell ignores `set -e`.
attempt() {
  subject=$1
  shift
  cause=$(
    exec 2>&1 </dev/null
    set -e
    "$@"
  )
  status=$?
  if [ "$status" != 0 ]; then
    say "$subject: ${cause:-$1 failed with status $status}"
    failed=1
  fi
}
