#!/usr/bin/env bash
# PID 1 of the cluster's node. cluster.sh starts it in new namespaces.
source "$(dirname "$0")/common.sh"
(($$ == 1)) || die "run cluster.sh up instead"

mount_kernel_files() {
  local controllers folder setting
  mount -t proc proc /proc
  umount -Rl /sys
  mount -t sysfs sysfs /sys
  mount -t tmpfs cgroup /sys/fs/cgroup
  while IFS=: read -r _ controllers _; do
    [[ $controllers ]] || continue
    folder=/sys/fs/cgroup/${controllers#name=}
    mkdir "$folder"
    mount -t cgroup -o "${controllers/name=/none,name=}" cgroup "$folder"
  done </proc/self/cgroup
  # The kubelet would set these for the whole machine. It gets copies to write to.
  for setting in vm/{overcommit_memory,panic_on_oom} kernel/{panic,panic_on_oops,keys/root_max{keys,bytes}}; do
    cat "/proc/sys/$setting" >"/run/${setting##*/}"
    mount --bind "/run/${setting##*/}" "/proc/sys/$setting"
  done
}

mount_own_files() {
  printf '127.0.0.1 localhost\n::1 localhost\n%s lab-node\n' "$NODE_IP" >hosts
  echo "nameserver 127.0.0.1" >resolv.conf
  mount --bind hosts /etc/hosts
  mount --bind resolv.conf /etc/resolv.conf
  mount --bind log /var/log
  mount --bind lib /var/lib
  mount -t tmpfs run /run
  ln -s "$RUN" /run/lab
}

# There is no kube-proxy, so the node itself holds the service addresses of the API and of DNS.
raise_network() {
  local address
  hostname lab-node
  ip link set lo up
  ip link add eth0 up type bridge
  for address in "$NODE_IP" "$API_IP" "$DNS_IP"; do ip address add "$address/32" dev eth0; done
}

start() { "$@" &>"/var/log/$1.log" & }

read -r outer_pid _ </proc/self/stat # this is still the outer /proc
cd "$RUN"
mount_own_files
mount_kernel_files
mount --make-rshared /
raise_network
echo "$outer_pid" >pid

start containerd --config containerd.toml
start etcd --data-dir /var/lib/etcd --unsafe-no-fsync
start kube-apiserver --etcd-servers http://127.0.0.1:2379 --advertise-address "$NODE_IP" \
  --secure-port 443 --tls-cert-file cert.pem --tls-private-key-file key.pem \
  --token-auth-file tokens.csv --authorization-mode RBAC \
  --service-cluster-ip-range 10.96.0.0/16 --service-account-issuer https://kubernetes.default.svc \
  --service-account-key-file key.pem --service-account-signing-key-file key.pem
await 180 kubectl --cache-dir cache get --raw /readyz
start kube-controller-manager --kubeconfig kubeconfig --leader-elect=false --secure-port 0 \
  --service-account-private-key-file key.pem --root-ca-file cert.pem \
  --flex-volume-plugin-dir /var/lib/kubelet/volume-plugins
start kube-scheduler --kubeconfig kubeconfig --leader-elect=false --secure-port 0
start kubelet --kubeconfig kubeconfig --config kubelet.yaml --node-ip "$NODE_IP" --cluster-dns "$DNS_IP"
start coredns -conf Corefile
wait # also reaps orphans
