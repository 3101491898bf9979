#!/usr/bin/env bash
# A real Kubernetes of one node, in namespaces of its own, with no route to the outside.
#   cluster.sh up              starts an empty cluster that has the examples' image
#   cluster.sh down            removes it
#   cluster.sh kubectl ARGS    runs kubectl against it
source "$(dirname "$0")/common.sh"

CGROUP=trainagent-cluster-$(cksum <<<"$LAB" | cut -d' ' -f1)

up() {
  down
  mkdir -p "$RUN"/{log,lib}
  cp -r "$HERE"/config/* "$RUN"
  make_credentials
  trap 'tail -n 5 "$RUN"/log/*.log >&2' EXIT
  (
    join_cgroups
    exec env -i PATH="$PATH" LAB_DIR="$LAB" \
      setsid unshare --net --mount --pid --uts --ipc --cgroup --fork "$HERE/node.sh"
  ) </dev/null &>"$RUN/log/node.log" &
  await 60 on_node ctr version
  load_image localhost/pause
  load_image localhost/trainagent-examples:0.2.0
  load_image localhost/trainagent-init:0.2.0
  load_image localhost/vendor-image:1.0
  await 180 kube get serviceaccount default
  await 180 kube wait --for=condition=Ready node/lab-node --timeout=5s
  await 60 on_node busybox nslookup kubernetes.default.svc.cluster.local
  trap - EXIT
}

down() {
  local pid folder
  if pid=$(node_pid 2>/dev/null); then
    kill -KILL "$pid" # the node's PID 1: the kernel ends the rest, and their mounts go with them
    await 60 eval '! (node_pid)'
  fi
  [[ ! -f $RUN/cgroups ]] || while read -r folder; do
    [[ ! -d $folder ]] || await 30 find "$folder" -depth -type d -delete
  done <"$RUN/cgroups"
  rm -rf --one-file-system "$RUN"
}

kube() {
  local pid
  pid=$(node_pid)
  no_proxy='*' NO_PROXY='*' KUBECACHEDIR=$RUN/cache exec nsenter -t "$pid" --net kubectl "$@"
}

on_node() {
  local pid
  pid=$(node_pid) && nsenter -t "$pid" --all "$@"
}

# The look at its cgroup guards against an id that has been used again.
node_pid() {
  local pid
  pid=$(cat "$RUN/pid" 2>/dev/null) || die "the cluster is not up"
  grep -qs "/$CGROUP" "/proc/$pid/cgroup" || die "the cluster has ended"
  echo "$pid"
}

load_image() {
  "$HERE/engine.sh" buildah push --quiet "$1" "docker-archive:$RUN/image.tar:$1"
  on_node ctr -n k8s.io images import "$RUN/image.tar" >/dev/null
  rm "$RUN/image.tar"
}

# Below the caller's cgroup in each hierarchy, so that the caller's limits cover the pods.
join_cgroups() {
  local controllers path folder
  while IFS=: read -r _ controllers path; do
    controllers=${controllers#name=}
    folder=/sys/fs/cgroup/${controllers:-unified}${path%/}/$CGROUP
    mkdir -p "$folder"
    echo "$folder" >>"$RUN/cgroups"
    if [[ $controllers == cpuset ]]; then
      cat "$folder/../cpuset.cpus" >"$folder/cpuset.cpus"
      cat "$folder/../cpuset.mems" >"$folder/cpuset.mems"
    fi
    echo "$BASHPID" >"$folder/cgroup.procs"
  done <<<"$(</proc/self/cgroup)"
}

make_credentials() {
  local token
  token=$(openssl rand -hex 16)
  echo "$token,admin,admin,system:masters" >"$RUN/tokens.csv"
  openssl req -x509 -newkey rsa:2048 -nodes -keyout "$RUN/key.pem" -out "$RUN/cert.pem" -subj /CN=lab \
    -addext "subjectAltName=IP:$NODE_IP,IP:$API_IP,DNS:kubernetes.default.svc" 2>/dev/null
  cat >"$KUBECONFIG" <<END
apiVersion: v1
kind: Config
clusters: [{name: lab, cluster: {server: "https://$NODE_IP", certificate-authority: $RUN/cert.pem}}]
users: [{name: admin, user: {token: "$token"}}]
contexts: [{name: lab, context: {cluster: lab, user: admin}}]
current-context: lab
END
}

case ${1-} in
  up | down) "$1" ;;
  kubectl) kube "${@:2}" ;;
  *) die "usage: $0 up | down | kubectl ARGS" ;;
esac
