# shellcheck shell=sh disable=SC2154 # `live` sets the shared variables.
# Changes a path in /etc, and keeps a record by which the change can be undone.
#
# ostree takes whatever differs from /usr/etc for the administrator's edit, and carries it into the
# next deployment. The journal is in /etc too, so it goes wherever the files that it describes go.
#
# A record is named after the hash of its path, and has that path on its first line. Each write
# adds `from STATE` and `to STATE` before it begins, and `done` once it is complete.

journal=$root/etc/.machinist-live
entry=$journal/.entry

# Sets $found to the state of what is at $1: its identity, mode and owner.
describe() {
  identify "$1"
  [ "$found" = nothing ] || found="$found $(stat -c '%a %u %g' "$1")"
}

# Changes to the directory of $path, and sets $found. A link in place of a parent is not followed.
look() {
  name=${path##*/} found=nothing has_parent=false
  if cd -P "$root${path%/*}" 2>/dev/null && [ "$PWD" = "$root${path%/*}" ]; then
    has_parent=true
    describe "./$name"
  fi
}

# Whether $found is what the booted image has at $path.
is_as_booted() (
  actual=$found
  describe "$root/usr$path"
  [ "$found" = "$actual" ]
)

# Sets $after to the state that was last written. If that write may not have happened, sets $before
# to the state that it was to replace.
read_record() {
  before='' after=''
  [ -f "$record" ] || return 0
  while read -r word value; do
    case $word in from) before=$value ;; to) after=$value ;; done) before= ;; esac
  done <"$record"
}

# Whether the administrator has left $path alone.
is_unedited() {
  case $before:$after:$found in
  ::*) is_as_booted ;;
  # A directory's owner and mode are set one after the other.
  directory*:directory*:directory*) ;;
  *) [ "$found" = "$after" ] || [ "$found" = "$before" ] ;;
  esac
}

is_directory() { [ -d "$1" ] && [ ! -L "$1" ]; }

copy_metadata() {
  chown --reference="$1" "$2"
  chmod --reference="$1" "$2"
}

# copy_entry FROM TO: a directory is copied without what it holds.
copy_entry() {
  if exists "$2"; then rm -rf "$2"; fi
  if is_directory "$1"; then
    mkdir "$2"
    copy_metadata "$1" "$2"
  elif exists "$1"; then
    cp -aT "$1" "$2"
  fi
}

# Makes the copy $1 and the other arguments durable.
sync_copy() {
  [ -e "$1" ] && [ ! -L "$1" ] || shift
  sync "$@" "$journal"
}

# Replaces ./$name by a copy of $1, which is in the state $wanted and need not exist.
replace_entry() {
  [ -d "$journal" ] || mkdir -m 700 "$journal"
  copy_entry "$1" "$entry"
  [ -n "$before$after" ] || printf '%s\n' "$path" >"$record"
  printf '\nfrom %s\nto %s\n' "$found" "$wanted" >>"$record"
  sync_copy "$entry" "$record" "$root/etc"
  case $found:$wanted in
  directory*:directory*)
    # The parent's owner could swap the directory for a link, which chown would follow.
    (
      descend "$name" || fail "it was replaced while it was changed"
      copy_metadata "$entry" .
    )
    rmdir "$entry"
    ;;
  # What the host keeps in a directory stays, and so the directory does too.
  directory*:*) rmdir "./$name" 2>/dev/null || wanted=$found ;;
  *:directory* | *:nothing) rm -f "./$name" ;;
  esac
  if exists "$entry" && ! is_directory "./$name"; then mv -fTZ "$entry" "./$name"; fi
  sync .
}

# Sets $from to the entry that $source stands for.
find_source() {
  case $source in
  booted) from=$root/usr$path ;;
  reverted) from=$journal/$hash.copy ;;
  given) from=$live/next/entries/$hash ;;
  esac
}

# Makes $path equal to $from, unless the administrator has edited it.
converge() {
  record=$journal/$hash
  describe "$from"
  wanted=$found
  look
  read_record
  if is_unedited; then is_ours=true; else is_ours=false; fi
  if [ "$found" = "$wanted" ]; then
    :
  elif "$is_ours" && "$has_parent"; then
    replace_entry "$from"
  else
    is_ours=false
    say "$path: the host's own version stays"
    [ ! -d "$live/next" ] || printf '%s\n' "$path" >>"$live/next/kept"
  fi
  if [ "$source" != given ]; then
    rm -f "$record"
  elif "$is_ours" && [ -f "$record" ]; then
    printf '\nto %s\ndone\n' "$wanted" >>"$record"
  fi
}

# Takes the steps $1, which has a line `HASH SOURCE PATH` for each. Removals come first, deepest
# first, and then the rest, parents first.
converge_all() {
  for pass in removals others; do
    if [ "$pass" = removals ]; then order=-rk3; else order=-k3; fi
    while IFS=$tab read -r hash source path; do
      [ -n "$hash" ] || continue
      find_source
      if exists "$from"; then kind=others; else kind=removals; fi
      if [ "$kind" = "$pass" ]; then attempt "$path" converge; fi
    done <<END
$(printf '%s\n' "$1" | sort -t "$tab" "$order")
END
  done
}

# list_records SUFFIX SOURCE: prints a step for each record whose name has that suffix.
list_records() {
  for record in "$journal"/*"$1"; do
    hash=${record##*/}
    hash=${hash%"$1"}
    case $hash in *[!0-9a-f]*) continue ;; esac
    # A record that a loss of power has cut short describes no write.
    IFS= read -r path <"$record" || continue
    case $path in /etc/?*) printf '%s\t%s\t%s\n' "$hash" "$2" "$path" ;; esac
  done
}

# If the administrator has put the booted image's version back, ostree sees no edit, and the next
# image's version would win. A copy lets the next boot make the edit again.
keep_reversion() {
  record=$journal/$hash
  read_record
  look
  if [ -n "$after" ] && [ -z "$before" ] && [ "$found" != "$after" ] && is_as_booted; then
    copy_entry "$root/usr$path" "$record.copy"
    sync_copy "$record.copy"
    mv "$record" "$record.reverted"
  fi
}
