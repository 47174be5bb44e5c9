apiVersion: policy.kruise.io/v1beta1
kind: PodUnavailableBudget
metadata:
  name: broker
  annotations:
    levee.dev/gate: http://:admin/safe-to-stop
spec:
  selector:
    matchLabels: {app: broker}
  maxUnavailable: 1
