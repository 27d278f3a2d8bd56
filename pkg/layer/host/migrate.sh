# shellcheck shell=sh disable=SC2034,SC2154 # `deliver` shares its variables.
# Takes over from an image that delivered /var and SSH keys through tmpfiles.d.

# Such an image leaves this list, and systemd-tmpfiles would delete every path in it.
undo_list=/etc/tmpfiles.d/00-machinist-undo.conf
# Each file here has a path in ~/.ssh on its first line, and then keys that such an image wrote.
adopted_keys=$state/keys
# The same for all that such a path held at the last shutdown.
kept_keys=$state/kept-keys

# The earlier image is still on the disk, for rollbacks, and its lines tell what it wrote. It writes
# its undo list anew whenever it boots, so a rollback to it is followed by another adoption.
adopt_from_tmpfiles() {
  for deployment in "$root"/sysroot/ostree/deploy/*/deploy/*; do
    lines=$deployment/usr/lib/tmpfiles.d/00-machinist.conf
    if [ ! -f "$lines" ] || [ ! -f "$deployment$undo_list" ]; then continue; fi
    boot="${deployment##*/} $(stat -c %y "$deployment$undo_list")"
    if has_line "$state/adopted" "$boot"; then continue; fi
    previous=
    while read -r kind fields; do
      # The other lines made directories, and files that were the host's from then on.
      case $previous:$kind in *:f+=* | *:L+ | r!:[CL]) adopt_line ;; esac
      previous=$kind
    done <"$lines"
    sync -f "$state"
    printf '\n%s\n' "$boot" >>"$state/adopted"
  done
}

# Paths and targets in these lines have C's escapes and a doubled %, as a format of printf does.
unescape() { env printf -- "$1"; }

read_path() {
  case $fields in
  \"*) path=${fields#\"} path=${path%\" *} ;;
  *) path=${fields%% *} ;;
  esac
  path=$(unescape "$path")
}

adopt_line() {
  read_path
  argument=${fields##* } action=file
  case $kind in
  f+=) digest=$(sha256sum </dev/null) ;;
  f+=~) digest=$(printf %s "$argument" | base64 -d | sha256sum) ;;
  C) digest=${argument##*/} ;;
  *) digest=$(unescape "$argument" | sha256sum) action=link ;;
  esac
  identity="$action ${digest%% *}"
  hash_text "$path"
  record=$records/$action-$digest
  case $kind:$path in
  f+=~:*/.ssh/authorized_keys | f+=~:*/.ssh/authorized_keys.d/ignition)
    # A record without this file's identity, so that the file is never removed.
    remember keys
    adopt_keys
    ;;
  *:*/.ssh/authorized_keys | *:*/.ssh/authorized_keys.d/ignition) ;;
  *) remember "$identity" ;;
  esac
}

# The earlier image wrote its base's keys too. Only those of its config can be revoked.
adopt_keys() {
  config=$(cat "$deployment/usr/etc/machine-config-daemon/currentconfig" 2>/dev/null) || return 0
  mkdir -p "$adopted_keys"
  has_line "$adopted_keys/$digest" "$path" || printf '%s\n' "$path" >"$adopted_keys/$digest"
  printf %s "$argument" | base64 -d | while IFS= read -r key; do
    case $key in *AAAA*) blob=AAAA${key#*AAAA} ;; *) continue ;; esac
    case $config in *"${blob%% *}"*) printf '%s\n' "$key" ;; esac
  done >>"$adopted_keys/$digest"
}

# Nothing is revoked while sshd accepts no key of the image, since that could lock everybody out.
revoke_adopted_keys() {
  if [ ! -d "$adopted_keys" ] || ! has_keys || ! read_sshd_setting; then return; fi
  for list in "$adopted_keys"/*; do
    if [ -f "$list" ] && IFS= read -r path <"$list"; then revoke_from_file; fi
  done
}

# Sets $current to the image's keys for the users whose home holds $path.
read_current_keys() {
  current=$(cat "$root/etc/passwd" "$root/usr/lib/passwd" 2>/dev/null |
    while IFS=: read -r account _ _ _ _ home _; do
      # shellcheck disable=SC3013 # -ef is in POSIX.1-2024.
      if [ -f "$root$keys/$account" ] && [ "$root$home" -ef "$root${path%/.ssh/*}" ]; then
        cat "$root$keys/$account"
      fi
    done)
}

# contains LINES LINE
contains() {
  case "
$1
" in *"
$2
"*) ;; *) return 1 ;; esac
}

# Takes out of $path the adopted keys that have left the config, and then forgets those.
revoke_from_file() {
  read_current_keys
  revoked=$(tail -n +2 "$list" | while IFS= read -r key; do
    contains "$current" "$key" || printf '%s\n' "$key"
  done)
  [ -n "$revoked" ] || return 0
  name=${path##*/} found=nothing
  # A file that the config lists is delivered whole.
  if [ ! -e "$records/file-${list##*/}" ] && enter "${path%/*}"; then identify "./$name"; fi
  case $found in file*) remove_revoked_lines ;; esac
  while IFS= read -r key; do
    contains "$revoked" "$key" || printf '%s\n' "$key"
  done <"$list" >"$state/keys.new"
  sync "$state/keys.new"
  mv "$state/keys.new" "$list"
}

remove_revoked_lines() {
  open_file
  stage
  is_changed=false
  while IFS= read -r key || [ -n "$key" ]; do
    if contains "$revoked" "$key"; then is_changed=true; else printf '%s\n' "$key"; fi
  done <&4 >"$staged"
  if "$is_changed"; then
    chmod --reference=/proc/self/fd/4 "$staged"
    chown --reference=/proc/self/fd/4 "$staged"
    set_aside "../$name" saved
    commit
    say "$path: removed the keys that an earlier image wrote and the config no longer has"
  else
    unstage
  fi
}

# Such an image may boot next, after a rollback, and would then overwrite the host's own keys.
keep_host_keys() {
  for lines in "$root"/sysroot/ostree/deploy/*/deploy/*/usr/lib/tmpfiles.d/00-machinist.conf; do
    [ -f "$lines" ] || continue
    while read -r kind fields; do
      case $kind:$fields in f+=*:*/.ssh/authorized_keys*) keep_file ;; esac
    done <"$lines"
  done
}

keep_file() {
  read_path
  hash_text "$path"
  name=${path##*/} found=nothing
  if [ ! -e "$kept_keys/$digest" ] && enter "${path%/*}"; then identify "./$name"; fi
  case $found in file*) open_file ;; *) return 0 ;; esac
  # A hard link may be a file that the home's user cannot read.
  [ "$(stat -Lc %h /proc/self/fd/4)" = 1 ] || return 0
  mkdir -p "$kept_keys"
  { printf '%s\n' "$path" && cat <&4; } >"$state/keys.new"
  sync "$state/keys.new"
  mv "$state/keys.new" "$kept_keys/$digest"
}

restore_host_keys() {
  for copy in "$kept_keys"/*; do
    if [ -f "$copy" ] && IFS= read -r path <"$copy"; then
      restore_file
      rm "$copy"
    fi
  done
}

restore_file() {
  name=${path##*/} found=nothing
  if [ ! -e "$records/file-${copy##*/}" ] && enter "${path%/*}"; then identify "./$name"; fi
  case $found in file*) open_file ;; *) return 0 ;; esac
  [ "$(stat -Lc %h /proc/self/fd/4)" = 1 ] || return 0
  present=$(cat <&4)
  lost=$(tail -n +2 "$copy" | while IFS= read -r key || [ -n "$key" ]; do
    [ -z "$key" ] || contains "$present" "$key" || printf '%s\n' "$key"
  done)
  [ -n "$lost" ] || return 0
  stage
  printf '%s\n' ${present:+"$present"} "$lost" >"$staged"
  chmod --reference=/proc/self/fd/4 "$staged"
  chown --reference=/proc/self/fd/4 "$staged"
  commit
  say "$path: put back the keys that an earlier image overwrote"
}
