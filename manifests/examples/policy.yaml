# Gives every workload a budget. In audit mode they refuse nothing, and `levee report` shows what they would have.
apiVersion: levee.dev/v1alpha1
kind: BudgetPolicy
metadata:
  name: default
spec:
  template:
    metadata:
      annotations:
        levee.dev/mode: audit
        levee.dev/surge: "true"
    spec:
      maxUnavailable: 25%
