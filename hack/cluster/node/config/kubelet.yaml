apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
authentication:
  x509:
    clientCAFile: "{{.State}}/pki/ca.crt"
clusterDomain: cluster.local
clusterDNS: ["{{.NodeIP}}"]
resolvConf: /dev/null
volumePluginDir: /run/flexvolume
cgroupDriver: cgroupfs
# The machine is a developer's: it may swap, have a full disk, and forbid a lower OOM score.
failSwapOn: false
oomScoreAdj: 0
evictionHard:
  nodefs.available: 0%
  imagefs.available: 0%
# A garbage-collected image cannot be pulled again.
imageGCHighThresholdPercent: 100
