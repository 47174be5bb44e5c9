apiVersion: policy.kruise.io/v1beta1
kind: PodUnavailableBudget
metadata:
  name: db
spec:
  selector:
    matchLabels: {app: db}
  maxUnavailable: 1
---
apiVersion: policy.kruise.io/v1beta1
kind: PodUnavailableBudget
metadata:
  name: web
spec:
  selector:
    matchLabels: {app: web}
  maxUnavailable: 1
