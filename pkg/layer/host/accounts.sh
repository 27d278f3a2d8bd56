# shellcheck shell=sh disable=SC2034,SC2154 # `deliver` shares its variables.
# The host's users and groups.

# find_account passwd|group NAME: sets $id, and for a user $login_gid. A number stands for itself.
find_account() {
  case $2 in *[!0-9]*) ;; *) id=$2 login_gid=$2 && return ;; esac
  for database in "$root/etc/$1" "$root/usr/lib/$1"; do
    [ -f "$database" ] || continue
    while IFS=: read -r account _ id login_gid _ || [ -n "$account" ]; do
      [ "$account" != "$2" ] || return 0
    done <"$database"
  done
  [ "$1:$root" = passwd: ] && id=$(id -u -- "$2" 2>/dev/null) && login_gid=$(id -g -- "$2")
}

# Sets $uid and $gid from $user and $group. A dash is root, or the user's login group.
resolve_owner() {
  owner=$user
  [ "$owner" != - ] || owner=root
  find_account passwd "$owner" || fail "this host has no user $owner"
  uid=$id gid=$login_gid
  if [ "$group" != - ]; then
    find_account group "$group" || fail "this host has no group $group"
    gid=$id
  fi
}

# Prints the line of the group $2 in the file $1.
group_line() {
  [ -f "$1" ] || return 0
  while IFS= read -r line || [ -n "$line" ]; do
    case $line in "$2":*) printf '%s\n' "$line" && return ;; esac
  done <"$1"
}

# systemd-sysusers adds members only in /etc/group, and nss-altfiles keeps groups in /usr/lib/group.
copy_group_to_etc() {
  [ -z "$(group_line "$root/etc/group" "$1")" ] || return 0
  line=$(group_line "$root/usr/lib/group" "$1")
  [ -n "$line" ] || return 0
  name=group
  cd -P "$root/etc" || return
  groups=$(cat group)
  stage
  cp -a ../group "$staged"
  printf '%s\n' "$groups" "$line" >"$staged"
  commit
}

# systemd-sysusers picks another ID when the host has given the wanted one away, and says little.
check_account() {
  find_account "$1" "$2" || fail "it could not be created"
  if [ "$3" != - ] && [ "$3" != "$id" ]; then
    fail "its ID is $id on this host, but the config or the image's files give it $3"
  fi
}

# systemd-sysusers.service has run by now, unless its condition or a group in /usr/lib stopped it.
make_accounts() {
  [ -e "$image/accounts" ] || return 0
  while read -r kind account _; do
    if [ "$kind" = members ]; then attempt "group $account" copy_group_to_etc "$account"; fi
  done <"$image/accounts"
  sysusers=/usr/lib/sysusers.d/00-machinist.conf
  if [ -e "$root$sysusers" ]; then attempt "$sysusers" run_sysusers; fi
  check_accounts "$image/accounts"
}

check_accounts() {
  while read -r kind account wanted; do
    case $kind in
    user) attempt "user $account" check_account passwd "$account" "$wanted" ;;
    group) attempt "group $account" check_account group "$account" "$wanted" ;;
    esac
  done <"$1"
}

run_sysusers() { systemd-sysusers ${root:+"--root=$root"} - <"$root$sysusers"; }
