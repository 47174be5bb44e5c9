apiVersion: policy.kruise.io/v1beta1
kind: PodUnavailableBudget
metadata:
  name: ingester
  annotations:
    levee.dev/shard-key: apps.kubernetes.io/pod-index
spec:
  selector:
    matchLabels: {rollout-group: ingester}
  maxUnavailable: 1
