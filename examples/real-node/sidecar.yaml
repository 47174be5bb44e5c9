spec:
  template:
    spec:
      initContainers:
        - name: sidecar
          image: localhost/app:1
          restartPolicy: Always
          env: [{name: PORT, value: "8001"}]
          readinessProbe: {httpGet: {port: 8001}, periodSeconds: 2, timeoutSeconds: 10}
          lifecycle: {preStop: {sleep: {seconds: 12}}}
