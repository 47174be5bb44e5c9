apiVersion: kubelet.config.k8s.io/v1beta1
kind: KubeletConfiguration
containerRuntimeEndpoint: unix:///run/containerd/containerd.sock
makeIPTablesUtilChains: false
# No image could be pulled again.
imageGCHighThresholdPercent: 100
evictionHard: {memory.available: 50Mi}
