# shellcheck shell=sh disable=SC2034,SC2154 # `deliver` shares its variables.
# The image's drop-in repeats the base's AuthorizedKeysFile, and sshd obeys only the first such
# line. A host that has set paths of its own gets a drop-in that comes before the image's.

keys=/usr/share/machinist/authorized_keys
drop_in=/etc/ssh/sshd_config.d/00-machinist.conf
host_drop_in=/etc/ssh/sshd_config.d/00-machinist-host.conf

# scan_sshd FILE DEPTH: prints, in the order in which sshd meets them, `drop-in` for the image's
# drop-in and `paths PATH...` for each other AuthorizedKeysFile outside a Match block.
scan_sshd() (
  [ "$1" != "$root$drop_in" ] || echo drop-in
  case $1 in "$root$drop_in" | "$root$host_drop_in") return ;; esac
  [ -f "$1" ] && [ "$2" -le 16 ] || return 0
  is_global=true
  tr '\t\r' '  ' <"$1" | while IFS=' =' read -r keyword value || [ -n "$keyword" ]; do
    value=${value%% #*}
    case $is_global:$keyword in
    *:[Mm][Aa][Tt][Cc][Hh])
      case $value in [Aa][Ll][Ll]) is_global=true ;; *) is_global=false ;; esac
      ;;
    true:[Aa][Uu][Tt][Hh][Oo][Rr][Ii][Zz][Ee][Dd][Kk][Ee][Yy][Ss][Ff][Ii][Ll][Ee])
      printf 'paths %s\n' "$value"
      ;;
    true:[Ii][Nn][Cc][Ll][Uu][Dd][Ee])
      printf '%s\n' "$value" | tr -d '"' | tr -s ' ' '\n' | while read -r pattern; do
        case $pattern in /*) ;; *) pattern=/etc/ssh/$pattern ;; esac
        for included in "$root"$pattern; do scan_sshd "$included" $(($2 + 1)); done
      done
      ;;
    esac
  done
)

# Sets $setting to the line that sshd needs on this host. Fails if no drop-in can have an effect.
read_sshd_setting() {
  scanned=$(scan_sshd "$root/etc/ssh/sshd_config" 0)
  case $scanned in drop-in*) ;; *) return 1 ;; esac
  case $scanned in
  *"paths "*) paths=$(printf '%s\n' "${scanned#*paths }" | head -n 1) ;;
  *) paths='.ssh/authorized_keys .ssh/authorized_keys2' ;;
  esac
  case $paths in [Nn][Oo][Nn][Ee]) paths= ;; esac
  setting="AuthorizedKeysFile ${paths:+$paths }$keys/%u"
}

has_keys() {
  set -- "$root$keys"/*
  [ -e "$1" ] && [ -f "$root/etc/ssh/sshd_config" ]
}

configure_sshd() {
  if has_keys; then
    read_sshd_setting ||
      fail "/etc/ssh/sshd_config must include $drop_in before any AuthorizedKeysFile"
  fi
  if ! has_keys || has_line "$root$drop_in" "$setting"; then
    rm -f "$root$host_drop_in"
  elif ! has_line "$root$host_drop_in" "$setting"; then
    name=${host_drop_in##*/}
    cd -P "$root${host_drop_in%/*}" || return
    stage
    printf '%s\n' "# Written at each boot by machinist-deliver.service." "$setting" >"$staged"
    commit
  fi
}
