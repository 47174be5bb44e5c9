# Deleting a CRD deletes all its objects. This refuses that for the CRDs that levee marks, and for that of
# budgets even if OpenKruise installed it. kubectl deletes CRDs before policies, so it holds for `delete -k`.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: levee-keep-crds
  labels: {app.kubernetes.io/name: levee, app.kubernetes.io/instance: levee}
spec:
  failurePolicy: Fail
  # The defaults are spelled out, or a server-side apply would conflict with an earlier client-side one.
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - apiGroups: [apiextensions.k8s.io]
        apiVersions: [v1]
        operations: [DELETE]
        resources: [customresourcedefinitions]
        scope: "*"
  matchConditions:
    - name: levees
      expression: >-
        oldObject.metadata.?annotations['levee.dev/keep'].hasValue()
        || oldObject.metadata.name.endsWith('.levee.dev')
        || oldObject.metadata.name == 'podunavailablebudgets.policy.kruise.io'
  validations:
    - expression: oldObject.metadata.?annotations['levee.dev/keep'].orValue('').trim().lowerAscii() == 'false'
      reason: Forbidden
      message: >-
        deleting this CRD would delete all its objects; to do that on purpose, annotate it with
        levee.dev/keep=false. If levee is being uninstalled, this protection goes with it, so do not
        repeat the command
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: levee-keep-crds
  labels: {app.kubernetes.io/name: levee, app.kubernetes.io/instance: levee}
spec:
  policyName: levee-keep-crds
  validationActions: [Deny]
