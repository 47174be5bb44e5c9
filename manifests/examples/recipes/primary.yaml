apiVersion: policy.kruise.io/v1beta1
kind: PodUnavailableBudget
metadata:
  name: db-primary
spec:
  selector:
    matchLabels: {app: db, role: primary}
  maxUnavailable: 0
  protectOperations: [EVICT]
---
apiVersion: policy.kruise.io/v1beta1
kind: PodUnavailableBudget
metadata:
  name: db
spec:
  selector:
    matchLabels: {app: db}
  maxUnavailable: 1
