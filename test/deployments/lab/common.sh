# shellcheck shell=bash disable=SC2034
# Sourced by each script of the lab.
set -euo pipefail

HERE=$(dirname "$(realpath "${BASH_SOURCE[0]}")")
# The node has a /run, /var/lib and /var/log of its own, so this must be elsewhere.
LAB=$(realpath -m "${LAB_DIR:-/var/tmp/trainagent-cluster}")
RUN=$LAB/cluster # all that `cluster.sh down` removes
NODE_IP=10.240.0.1 API_IP=10.96.0.1 DNS_IP=10.96.0.10
export PATH=$LAB/kubernetes/bin:$PATH:/usr/sbin:/sbin KUBECONFIG=$RUN/kubeconfig

die() {
  echo "$*" >&2
  exit 1
}

# await SECONDS COMMAND...: retries quietly until the command succeeds.
await() {
  local end=$((SECONDS + $1))
  shift
  until ("$@") &>/dev/null; do
    ((SECONDS < end)) || die "timed out: $*"
    sleep 0.3
  done
}
