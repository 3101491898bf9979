#!/usr/bin/env bash
# engine.sh buildah|podman ARGS...: runs it on the lab's images. Containers share the caller's network.
source "$(dirname "$0")/common.sh"

engine=$1
shift
# A relative parent keeps the containers below the caller's cgroup.
[[ $engine != podman || ! $1 =~ ^(run|create)$ ]] || set -- "$1" --cgroup-parent . "${@:2}"
[[ $engine != podman ]] || set -- --tmpdir "$LAB/images/tmp" "$@"

CONTAINERS_CONF=$HERE/config/containers.conf BUILDAH_ISOLATION=chroot \
  exec "$engine" --root "$LAB/images/store" --runroot "$LAB/images/run" --storage-driver overlay "$@"
