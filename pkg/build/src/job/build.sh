#!/bin/sh
# Builds and pushes a foundation. Everything that varies arrives in the environment.
set -eu

inputs=/run/machinist
storage=/var/lib/containers/storage
work=$(mktemp -d)
mkdir "$work/context" "$work/trial"
cp -L "$inputs"/context/* "$work/context"

# curl, and so dnf, reads http_proxy only in lower case.
# shellcheck disable=SC2153
export http_proxy="$HTTP_PROXY" https_proxy="$HTTPS_PROXY" no_proxy="$NO_PROXY"

# Leaves the log's last lines as the termination message, from the start of the last step on. They
# are cut short because buildah ends by quoting the whole step, which would crowd out what that
# printed.
report() {
  step=$(grep -an '^\(\[[0-9/]*\] \)\{0,1\}STEP [0-9]' "$work/log" | tail -n 1 | cut -d: -f1)
  tail -n "+${step:-1}" "$work/log" | tail -n 40 | cut -c 1-250 | tail -c 2048 >/dev/termination-log
}

run() {
  { "$@" 2>&1 || echo $? >"$work/status"; } | tee "$work/log"
  [ -e "$work/status" ] || return 0
  report
  # A step would fail again, so its code ends the Job. A pull or a push is worth another attempt.
  if grep -aq '^[Ee]rror:\{0,1\} building at STEP' "$work/log" &&
    ! grep -aq '^[Ee]rror:\{0,1\} building at STEP.*docker://' "$work/log"; then
    exit 65
  fi
  exit "$(cat "$work/status")"
}

# Selects a storage driver, and tries it on an image of one file. The builder image's own
# storage.conf would ask for fuse-overlayfs, and a pod has no /dev/fuse.
use_driver() {
  export CONTAINERS_STORAGE_CONF="$work/storage.conf" STORAGE_DRIVER="$1"
  printf '[storage]\ndriver = "%s"\ngraphroot = "%s"\nrunroot = "%s"\n' \
    "$1" "$storage/$1" "$work/run-$1" >"$CONTAINERS_STORAGE_CONF"
  printf 'FROM scratch\nCOPY Containerfile /\n' >"$work/trial/Containerfile"
  buildah build --quiet --signature-policy "$work/trial/policy.json" "$work/trial" >"$work/log" 2>&1
}

# Prints the fields of the security context that would lift what has stopped buildah.
remedies() {
  if grep -aq '[ug]id_map' "$work/log"; then
    echo 'capabilities.add: [SETFCAP, SETGID, SETUID]'
    return
  fi
  if grep -q '^Seccomp:.2' /proc/self/status; then echo 'seccompProfile.type: Unconfined'; fi
  if grep -qs '(enforce)' /proc/self/attr/current; then echo 'appArmorProfile.type: Unconfined'; fi
}

# The render's policy is for the images that are pulled, and may reject all others.
echo '{"default": [{"type": "insecureAcceptAnything"}]}' >"$work/trial/policy.json"
if ! use_driver overlay; then
  cat "$work/log"
  echo "Overlay storage does not work in this pod. Trying vfs, which copies the image for each layer."
  if ! use_driver vfs; then
    cat "$work/log"
    report
    grep -aqiE 'not permitted|permission denied|CLONE_NEWUSER' "$work/log" || exit 1
    # With nothing else in the way, the node itself restricts user namespaces.
    remedy=$(remedies | paste -sd ,)
    printf '\n%s\n' "${remedy:-capabilities.add: [SYS_ADMIN]}" >>/dev/termination-log
    exit 66
  fi
fi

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
