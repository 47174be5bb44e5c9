apiVersion: apps/v1
kind: Deployment
metadata:
  name: blog
spec:
  replicas: 1
  selector:
    matchLabels: {app: blog}
  template:
    metadata:
      labels: {app: blog}
      annotations: {sandbox.levee.dev/start-delay-ms: "1000"}
    spec:
      containers:
        - {name: app, image: "blog:1"}
