# levee with its default controllers and no CRD.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - namespace.yaml
  - deployment.yaml
  - webhooks.yaml
  - flow-control.yaml
  - user-roles.yaml
  - confine-account.yaml
  - confine-remedies.yaml
  - keep-crds.yaml
  - binding.yaml
  - rbac/leader.yaml
  - rbac/certificates.yaml
  - rbac/budgets.yaml
  - rbac/remedies.yaml
  - rbac/control-plane.yaml
