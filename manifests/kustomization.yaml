# levee with its default controllers, and the CRDs of budgets and policies. If OpenKruise already provides
# the first, apply base/ instead.
#
# Uninstall by label, which spares CRDs and the namespace:
#   kubectl delete -k manifests -l app.kubernetes.io/name=levee
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - base
  - chart/files/crds/budgets
