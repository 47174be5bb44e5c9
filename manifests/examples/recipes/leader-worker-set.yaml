apiVersion: policy.kruise.io/v1beta1
kind: PodUnavailableBudget
metadata:
  name: llm
  annotations:
    levee.dev/gang-key: leaderworkerset.sigs.k8s.io/group-index
spec:
  selector:
    matchLabels: {leaderworkerset.sigs.k8s.io/name: llm}
  maxUnavailable: 1
