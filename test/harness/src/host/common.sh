# shellcheck shell=sh
# What the stand-in host's programs share. Their state is in the folder `stand-in` of `$root`.
# shellcheck disable=SC2154 # The caller sets `root`.
state=$root/stand-in

# begin COMMAND...: logs the call, and then hangs or fails if the test has asked for that.
begin() {
  call=$*
  printf '%s\n' "$call" >>"$state/calls"
  while is_hanging; do
    if [ -e "$state/stop" ]; then exit 143; fi
    sleep 0.05
  done
  while IFS='	' read -r start message; do
    case $call in "$start"*) fail "$message" ;; esac
  done <"$state/refusals"
}

is_hanging() {
  while read -r start; do
    case $call in "$start"*) return ;; esac
  done <"$state/hangs"
  return 1
}

fail() {
  printf 'error: %s\n' "$1" >&2
  exit 1
}

# put NAME TEXT
put() {
  printf '%s\n' "$2" >"$state/$1.new"
  mv "$state/$1.new" "$state/$1"
}

# print NAME: like cat, which would cost a process in each of the agent's looks at the host.
print() {
  while IFS= read -r line || [ -n "$line" ]; do printf '%s\n' "$line"; done <"$state/$1"
}
