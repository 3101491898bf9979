#!/usr/bin/env bash
# Fails, with the reason, on a machine that can't start the cluster.
source "$(dirname "$0")/common.sh"

[[ $(uname -sm) == "Linux x86_64" ]] || die "the cluster needs Linux on x86-64"
((EUID == 0)) || die "the cluster needs root"
grep -qsx 'VERSION_CODENAME=bookworm' /etc/os-release || die "the cluster needs Debian 12"
type micromamba &>/dev/null || die "the cluster needs micromamba"
[[ -w /sys/fs/cgroup/memory ]] || die "the cluster needs writable cgroups of version 1"
unshare --net --mount --pid --uts --ipc --cgroup --fork true || die "the cluster needs namespaces"
