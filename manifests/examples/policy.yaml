# Gives every workload a budget, and keeps a slip from removing one that has run for a day. In audit mode nothing is
# refused, and `levee report` shows what would have been.
apiVersion: levee.dev/v1alpha1
kind: BudgetPolicy
metadata:
  name: default
  # Or the sweep that prunes the workloads would take the policy first.
  annotations:
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
spec:
  keepAfter: 24h
  template:
    metadata:
      annotations:
        levee.dev/mode: audit
        levee.dev/surge: "true"
    spec:
      maxUnavailable: 25%
