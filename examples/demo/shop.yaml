# Workloads as a team would have them: none has a budget, and one has a PodDisruptionBudget.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: cart
spec:
  replicas: 4
  selector:
    matchLabels: {app: cart}
  template:
    metadata:
      labels: {app: cart}
    spec:
      containers:
        - {name: app, image: "cart:1"}
---
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: queue
spec:
  replicas: 3
  podManagementPolicy: Parallel
  selector:
    matchLabels: {app: queue}
  template:
    metadata:
      labels: {app: queue}
    spec:
      containers:
        - {name: app, image: "queue:1"}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: queue
spec:
  minAvailable: 2
  selector:
    matchLabels: {app: queue}
