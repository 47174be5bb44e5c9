apiVersion: apps/v1
kind: StatefulSet
metadata: {name: web}
spec:
  replicas: 3
  podManagementPolicy: Parallel
  updateStrategy: {type: OnDelete}
  selector: {matchLabels: {app: web}}
  template:
    metadata: {labels: {app: web}}
    spec:
      dnsPolicy: Default
      automountServiceAccountToken: false
      containers:
        - name: app
          image: localhost/app:1
          env: [{name: PORT, value: "8000"}]
          readinessProbe: {httpGet: {port: 8000}, periodSeconds: 2, timeoutSeconds: 10}
          # Longer than levee keeps the reservation of an update that shows no sign of a restart.
          lifecycle: {preStop: {sleep: {seconds: 12}}}
          resources: {limits: {memory: 64Mi}}
          resizePolicy: [{resourceName: memory, restartPolicy: RestartContainer}]
---
apiVersion: policy.kruise.io/v1beta1
kind: PodUnavailableBudget
metadata: {name: web}
spec:
  selector: {matchLabels: {app: web}}
  maxUnavailable: 1
