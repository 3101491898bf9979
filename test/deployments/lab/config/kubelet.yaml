apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
# Nothing outside the node's network namespace can reach it.
authentication: { anonymous: { enabled: true }, webhook: { enabled: false } }
authorization: { mode: AlwaysAllow }
clusterDomain: cluster.local
failCgroupV1: false
failSwapOn: false
oomScoreAdj: 0
makeIPTablesUtilChains: false
volumePluginDir: /var/lib/kubelet/volume-plugins
evictionHard: { memory.available: 100Mi }
imageGCHighThresholdPercent: 100
