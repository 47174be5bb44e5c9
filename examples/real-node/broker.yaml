apiVersion: v1
kind: Pod
metadata: {name: broker, labels: {app: broker}}
spec:
  dnsPolicy: Default
  containers:
    - name: app
      image: localhost/app:1
      env: [{name: PORT, value: "8000"}]
      readinessProbe: {httpGet: {port: 8000}, periodSeconds: 2, timeoutSeconds: 10}
      resources: {requests: {cpu: 10m}}
---
apiVersion: policy.kruise.io/v1beta1
kind: PodUnavailableBudget
metadata:
  name: broker
  annotations: {levee.dev/gate: "http://:8000/gate"}
spec:
  selector: {matchLabels: {app: broker}}
  maxUnavailable: 1
