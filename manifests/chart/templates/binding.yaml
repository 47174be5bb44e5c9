{{- if .Values.controllers.budgets }}
# Tenants may write budgets, and so could edit or delete those of a binding policy. This leaves them to whoever may
# change the policy. It works while levee is down.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-binding
  labels: {{ include "levee.labels" . }}
spec:
  failurePolicy: Fail
  # The defaults are spelled out, or a server-side apply would conflict with an earlier client-side one.
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    # It is enough that the old object or the new one has the label.
    objectSelector:
      matchExpressions: [{key: levee.dev/binding, operator: Exists}]
    resourceRules:
      - apiGroups: [policy.kruise.io]
        apiVersions: ["*"]
        operations: [CREATE, UPDATE, DELETE]
        resources: [podunavailablebudgets]
        scope: "*"
  variables:
    # The names of the policies that own the old budget and the new. One that has been orphaned binds nothing.
    - name: owners
      expression: >-
        (oldObject == null ? [] : oldObject.metadata.?ownerReferences.orValue([]).filter(o, o.kind == 'BudgetPolicy').map(o, o.name)) +
        (object == null ? [] : object.metadata.?ownerReferences.orValue([]).filter(o, o.kind == 'BudgetPolicy').map(o, o.name))
    - {name: policy, expression: "variables.owners[0]"}
    # Each check has a variable of its own, since one expression may not cost as much as three.
    - name: mayUpdate
      expression: authorizer.group('levee.dev').resource('budgetpolicies').name(variables.policy).check('update').allowed()
    - name: mayPatch
      expression: authorizer.group('levee.dev').resource('budgetpolicies').name(variables.policy).check('patch').allowed()
    # Kubernetes' namespace controller may do no more than this.
    - name: mayDelete
      expression: authorizer.group('levee.dev').resource('budgetpolicies').name(variables.policy).check('delete').allowed()
    - name: isLevee
      expression: authorizer.group('levee.dev').resource('budgetpolicies').subresource('status').check('patch').allowed()
  validations:
    - expression: >-
        size(variables.owners) == 0 || variables.isLevee || variables.mayDelete || variables.mayUpdate || variables.mayPatch
      reason: Forbidden
      messageExpression: >-
        'BudgetPolicy ' + variables.policy + ' is binding, so only somebody who may edit it may write its budgets; ' +
        'you can add a budget of your own, or annotate the workload'
      message: only somebody who may edit a binding BudgetPolicy may write its budgets
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-binding
  labels: {{ include "levee.labels" . }}
spec:
  policyName: {{ .Release.Name }}-binding
  validationActions: [Deny]
{{- end }}
