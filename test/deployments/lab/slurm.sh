#!/usr/bin/env bash
# slurm.sh FOLDER: runs a Slurm of two nodes until it is killed, as PID 1 of new namespaces with no
# route outside. Each node has a network and a host name of its own. It prints `ready` and its pid.
source "$(dirname "$0")/common.sh"
STATE=$1
NODES=(gpu1 gpu2)
export SLURM_CONF=$STATE/slurm.conf

if (($$ != 1)); then
  # Slurm takes the freezer hierarchy that it sees for its own, so it is shown only a branch.
  branch=/sys/fs/cgroup/freezer$(sed -n 's/^[0-9]*:freezer://p' /proc/self/cgroup)/${STATE##*/}
  mkdir "$branch"
  echo $$ >"$branch/cgroup.procs"
  echo "cgroup $branch"
  exec unshare --cgroup --net --mount --uts --ipc --pid --fork --kill-child "$0" "$STATE"
fi
read -r pid_outside _ </proc/self/stat
mount -t proc proc /proc
mount -t tmpfs tmpfs /run
mkdir -p /run/{munge,cgroup/freezer} "$STATE"/{controller,spool}
mount -t cgroup -o freezer freezer /run/cgroup/freezer

hostname login
ip link set lo up
ip link add switch up type bridge
ip address add 192.0.2.100/24 dev switch
printf '%s\n' "127.0.0.1 localhost" "192.0.2.100 login" >/run/hosts
for index in "${!NODES[@]}"; do
  node=${NODES[index]} address=192.0.2.$((index + 1))
  echo "$address $node" >>/run/hosts
  ip netns add "$node"
  ip link add "$node" master switch up type veth peer eth0 netns "$node"
  printf '%s\n' "link set lo up" "link set eth0 up" "address add $address/24 dev eth0" |
    ip -netns "$node" -batch -
done
mount --bind /run/hosts /etc/hosts
mount --bind /dev/null /etc/resolv.conf

printf '%s\n' CgroupPlugin=cgroup/v1 CgroupMountpoint=/run/cgroup >"$STATE/cgroup.conf"
printf '%s\n' >"$SLURM_CONF" \
  ClusterName=test SlurmctldHost=login SlurmUser=root MailProg=/bin/true \
  "StateSaveLocation=$STATE/controller" "SlurmdSpoolDir=$STATE/spool/%n" SlurmdPidFile=/run/%n.pid \
  ProctrackType=proctrack/cgroup SelectType=select/cons_tres SelectTypeParameters=CR_CPU \
  SchedulerParameters=batch_sched_delay=0 SlurmdParameters=config_overrides \
  "NodeName=gpu[1-2] CPUs=8" "PartitionName=all Nodes=ALL Default=YES"

mungekey --create --keyfile=/run/munge/key
munged --force --key-file=/run/munge/key --log-file=/run/munge/log --seed-file=/run/munge/seed
slurmctld -D &
for node in "${NODES[@]}"; do
  nsenter "--net=/run/netns/$node" unshare --uts sh -c "hostname $node && exec slurmd -D" &
done
await 60 sh -c 'test "$(sinfo --noheader --states=idle --format=%D)" = 2'
echo "ready $pid_outside"
wait
