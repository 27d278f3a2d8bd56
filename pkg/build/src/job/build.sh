#!/bin/sh
# Builds and pushes a foundation. Everything that varies arrives in the environment.
set -eu

inputs=/run/machinist
work=$(mktemp -d)
mkdir "$work/context"
cp -L "$inputs"/context/* "$work/context"

# curl, and so dnf, reads http_proxy only in lower case.
# shellcheck disable=SC2153
export http_proxy="$HTTP_PROXY" https_proxy="$HTTPS_PROXY" no_proxy="$NO_PROXY"

# Runs a command and, if it fails, leaves its last lines as the termination message, from the start
# of the last step on. They are cut short because buildah ends by quoting the whole step, which
# would crowd out what that printed.
run() {
  { "$@" 2>&1 || echo $? >"$work/status"; } | tee "$work/log"
  [ -e "$work/status" ] || return 0
  step=$(grep -an '^\(\[[0-9/]*\] \)\{0,1\}STEP [0-9]' "$work/log" | tail -n 1 | cut -d: -f1)
  tail -n "+${step:-1}" "$work/log" | tail -n 40 | cut -c 1-250 | tail -c 2048 >/dev/termination-log
  # A step would fail again, so its code ends the Job. A pull or a push is worth another attempt.
  if grep -aq '^[Ee]rror:\{0,1\} building at STEP' "$work/log" &&
    ! grep -aq '^[Ee]rror:\{0,1\} building at STEP.*docker://' "$work/log"; then
    exit 65
  fi
  exit "$(cat "$work/status")"
}

set --
for folder in $EXTRA_MOUNTS /run/secrets/rhsm; do
  [ -d "$folder" ] || continue
  # Steps get a copy, since the mount is read-only and consists of links.
  copy=$(mktemp -d)
  chmod 755 "$copy"
  for entry in "$folder"/* "$folder"/.[!.]*; do
    [ ! -e "$entry" ] || cp -RL "$entry" "$copy"
  done
  set -- "$@" --volume "$copy:$folder"
done

# The stage "configs" starts from the repository that is pushed to, so it takes those credentials.
run buildah pull --quiet --authfile "$FINAL_IMAGE_PUSH_CREDS" "$CONFIGS_IMAGE"
# The label gives the result a digest of its own, which makes it safe to delete afterwards.
run buildah build "$@" --authfile "$BASE_IMAGE_PULL_CREDS" --label "machinist.job=$BUILD" \
  --tag localhost/foundation "$work/context"
run buildah push --quiet --authfile "$FINAL_IMAGE_PUSH_CREDS" --digestfile "$work/digest" \
  localhost/foundation "docker://$TAG"
cat "$work/digest" >/dev/termination-log
