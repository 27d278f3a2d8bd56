# shellcheck shell=sh disable=SC2154 # `deliver` sets the shared variables.
# File operations that are safe in a directory which another user can change.
#
# Each one works on a name in the current directory, which no rename can swap for another.

# The staged entry's name, in a directory that only root can enter.
staged=machinist-entry
# No delivered file is larger, so a larger file is not worth reading.
max_bytes=268435456

exists() { [ -e "$1" ] || [ -L "$1" ]; }

# has_line FILE TEXT
has_line() {
  [ -f "$1" ] || return 1
  while IFS= read -r candidate; do
    [ "$candidate" != "$2" ] || return 0
  done <"$1"
  return 1
}

# Sets $digest to the SHA-256 of the text $1.
hash_text() {
  digest=$(printf %s "$1" | sha256sum)
  digest=${digest%% *}
}

# Sets $found to the identity of what is at $1: its kind, and the hash of its contents or target.
identify() {
  if [ -L "$1" ]; then
    found="link $(readlink -n "$1" | sha256sum)"
  elif [ -d "$1" ]; then
    found=directory
  elif [ ! -e "$1" ]; then
    found=nothing
  elif [ ! -f "$1" ]; then
    found=special
  elif [ "$(stat -c %s "$1")" -gt "$max_bytes" ]; then
    found=large
  else
    found="file $(sha256sum <"$1")"
  fi
  found=${found%  -}
}

# Whether only root could have put the link ./$1 where it is.
is_trusted_link() {
  [ "$(stat -c %u "./$1")" = "$self" ] || return 1
  above=${PWD%/}
  while :; do
    case $(stat -c '%u %A' "$above/") in "$self d"????-??-?) ;; *) return 1 ;; esac
    [ "${#above}" -gt "${#root}" ] || return 0
    above=${above%/*}
  done
}

# Changes to the directory ./$1, and fails if that was a link.
descend() {
  expected=${PWD%/}/$1
  cd -P "./$1" 2>/dev/null && [ "$PWD" = "$expected" ]
}

# Changes to the directory at the path $1. Only trusted links are followed.
enter() {
  rest=$1/ links=0
  cd -P "$root/" || return
  while [ -n "$rest" ]; do
    step=${rest%%/*} rest=${rest#*/}
    if [ -L "./$step" ]; then
      links=$((links + 1))
      [ "$links" -le 40 ] && is_trusted_link "$step" || return
      step=$(readlink "./$step") || return
      rest=$step/$rest
      case $step in /*) cd -P "$root/" || return ;; esac
    elif [ "$step" = .. ]; then
      cd -P .. || return
    elif [ "${step:-.}" != . ]; then
      descend "$step" || return
    fi
  done
}

# Opens the regular file ./$name as descriptor 4.
open_file() {
  exec 4<"./$name"
  [ "$(readlink /proc/self/fd/4)" = "$PWD/$name" ] || fail "it was replaced while it was opened"
}

# Sets $short to the name $1, or to its hash if a prefix would make it too long.
shorten() {
  short=$1
  if [ "${#1}" -gt 220 ]; then hash_text "$1" && short=$digest; fi
}

# set_aside PATH original|saved: keeps PATH under a hidden name beside it. PATH itself may remain,
# for the caller to rename a file over it.
set_aside() {
  shorten "${1##*/}"
  identify "$1"
  kept=$found number=0 aside=.machinist-original.$short
  while identify "${1%/*}/$aside" && [ "$found" != nothing ] || [ "$2$number" = saved0 ]; do
    # One copy is enough of a file that a program writes anew after every boot.
    case $kept in file* | link*) [ "$found" != "$kept" ] || return 0 ;; esac
    number=$((number + 1))
    aside=.machinist-saved.$number.$short
  done
  ln -PT "$1" "${1%/*}/$aside" 2>/dev/null || mv -T "$1" "${1%/*}/$aside"
  sync "${1%/*}"
  say "$path: the host's ${1##*/} is kept beside it as $aside"
}

# Gives the host back what it had at ./$name, if that place is free.
put_back() {
  shorten "$name"
  if ! exists "./$name" && exists "./.machinist-original.$short"; then
    mv -T "./.machinist-original.$short" "./$name"
    say "$path: the host's own is back in place"
  fi
}

is_private() { case $(stat -c '%u %A' "$1") in "$self d"???--[-S]---) ;; *) return 1 ;; esac }

# Changes to a private directory beside ./$name, in which the caller makes $staged.
stage() {
  if exists .machinist-staging && ! is_private .machinist-staging; then
    (set_aside ./.machinist-staging saved)
    rm -f .machinist-staging
  fi
  [ -d .machinist-staging ] || mkdir -m 700 .machinist-staging
  if ! descend .machinist-staging || ! is_private .; then
    fail "another user replaced .machinist-staging"
  fi
  trap unstage EXIT
  rm -rf "$staged"
}

unstage() {
  trap - EXIT
  rm -rf "$staged"
  cd -P .. || return
  rmdir .machinist-staging
}

# Renames $staged to $name, with the SELinux label that the policy gives that path. The caller has
# set aside what is worth keeping.
commit() {
  if [ -L "$staged" ]; then
    sync .
  elif [ -d "$staged" ]; then
    sync -f .
    # A directory cannot be renamed over a file.
    rm -f "../$name"
  else
    sync "$staged"
  fi
  mv -fTZ "$staged" "../$name"
  unstage
  sync .
}
