#!/bin/sh
# Builds and pushes a foundation. Everything that varies arrives in the environment.
set -eu

inputs=/run/machinist
context=$(mktemp -d)
cp -L "$inputs"/context/* "$context"

set --
for folder in $EXTRA_MOUNTS; do
  # Steps get a copy, since the mount is read-only and consists of links.
  copy=$(mktemp -d)
  cp -RL "$folder"/* "$copy"
  set -- "$@" --volume "$copy:$folder"
done
if [ -d /run/secrets/rhsm ]; then
  copy=$(mktemp -d)
  cp -RL /run/secrets/rhsm/. "$copy"
  set -- "$@" --volume "$copy:/run/secrets/rhsm"
fi

# The stage "configs" starts from the repository that is pushed to, so it takes those credentials.
buildah pull --quiet --authfile "$FINAL_IMAGE_PUSH_CREDS" "$CONFIGS_IMAGE"
# The label gives the result a digest of its own, which makes it safe to delete afterwards.
buildah build "$@" --authfile "$BASE_IMAGE_PULL_CREDS" --label "machinist.job=$BUILD" \
  --tag localhost/foundation "$context"
buildah push --quiet --authfile "$FINAL_IMAGE_PUSH_CREDS" --digestfile "$context/digest" \
  localhost/foundation "docker://$TAG"
cat "$context/digest" >/dev/termination-log
