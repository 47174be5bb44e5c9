# A single replica that a drain moves with no outage: its replacement starts before it is evicted.
apiVersion: policy.kruise.io/v1beta1
kind: PodUnavailableBudget
metadata:
  name: blog
  annotations:
    levee.dev/surge: "true"
spec:
  selector:
    matchLabels:
      app: blog
  minAvailable: 1
