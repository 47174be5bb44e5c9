apiVersion: apps/v1
kind: Deployment
metadata: {name: blog}
spec:
  replicas: 1
  selector: {matchLabels: {app: blog}}
  template:
    metadata: {labels: {app: blog}}
    spec:
      dnsPolicy: Default
      # There is no other node for the replacement.
      tolerations: [{key: node.kubernetes.io/unschedulable, operator: Exists}]
      containers:
        - name: app
          image: localhost/app:1
          env: [{name: PORT, value: "8000"}]
          readinessProbe: {httpGet: {port: 8000}, periodSeconds: 2, timeoutSeconds: 10}
          # The time for kube-proxy to hear that the pod is going.
          lifecycle: {preStop: {sleep: {seconds: 12}}}
---
apiVersion: v1
kind: Service
metadata: {name: blog}
spec:
  clusterIP: 10.96.0.10
  selector: {app: blog}
  ports: [{port: 8000}]
