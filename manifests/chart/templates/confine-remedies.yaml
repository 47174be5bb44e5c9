{{- if and .Values.controllers.budgets .Values.remedies }}
# RBAC cannot limit a right to one field. This limits the role of the same name to the changes that levee makes.
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicy
metadata:
  name: {{ .Release.Name }}-remedies
  labels: {{ include "levee.labels" . }}
spec:
  failurePolicy: Fail
  # The defaults are spelled out, or a server-side apply would conflict with an earlier client-side one.
  matchConstraints:
    matchPolicy: Equivalent
    namespaceSelector: {}
    objectSelector: {}
    resourceRules:
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods], scope: "*"}
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status], scope: "*"}
      - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [replicasets/scale], scope: "*"}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction], scope: "*"}
  matchConditions:
    - name: levee
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}'
  variables:
    - {name: part, expression: "request.?subResource.orValue('pod')"}
    # Without a type, since they are of several kinds and their keys are walked.
    - {name: new, expression: dyn(object)}
    - {name: old, expression: dyn(oldObject)}
    - name: metadata
      expression: "[variables.old.metadata, variables.new.metadata]"
    # The API server keeps managedFields by itself.
    - name: freeMetadata
      expression: "['managedFields'] + (variables.part == 'pod' ? ['labels', 'annotations', 'ownerReferences'] : [])"
    # For the old pod and the new, a list of at most one.
    - name: controllers
      expression: variables.metadata.map(m, m.?ownerReferences.orValue([]).filter(o, o.?controller.orValue(false)))
  # Fields are compared by walking the keys, so those that a later Kubernetes adds are covered too.
  validations:
    # First, because a change of the spec also raises the generation in the metadata.
    - message: levee may not change a pod's spec
      reason: Forbidden
      expression: variables.part != 'pod' || variables.new.spec == variables.old.spec
    - message: levee may not change this part of a pod's metadata
      reason: Forbidden
      expression: >-
        !(variables.part in ['pod', 'status']) ||
        variables.metadata.all(side, side.all(key, key in variables.freeMetadata ||
        variables.metadata.all(other, key in other && other[key] == side[key])))
    - message: levee may change no annotation but its own and the marks for autoscalers
      reason: Forbidden
      expression: >-
        variables.part != 'pod' ||
        variables.metadata.all(side, side.?annotations.orValue({}).all(key,
        key in ['levee.dev/surge-state', 'levee.dev/marks', 'karpenter.sh/do-not-disrupt', 'cluster-autoscaler.kubernetes.io/safe-to-evict'] ||
        variables.metadata.all(other, other.?annotations[?key] == side.?annotations[?key])))
    - message: levee may change no label, but only remove or add pod-template-hash
      reason: Forbidden
      expression: >-
        variables.part != 'pod' ||
        variables.metadata.all(side, side.?labels.orValue({}).all(key, variables.metadata.all(other,
        other.?labels[?key].hasValue() ? other.labels[key] == side.labels[key] : key == 'pod-template-hash')))
    - message: levee may change no owner, but only pass a pod between a ReplicaSet and a Deployment
      reason: Forbidden
      expression: >-
        variables.part != 'pod' ||
        variables.old.metadata.?ownerReferences.orValue([]).filter(o, !o.?controller.orValue(false)) ==
        variables.new.metadata.?ownerReferences.orValue([]).filter(o, !o.?controller.orValue(false)) &&
        (variables.controllers[0] == variables.controllers[1] ||
        ['ReplicaSet', 'Deployment'].all(kind, variables.controllers.exists(side,
        side.exists(o, o.apiVersion == 'apps/v1' && o.kind == kind))))
    - message: levee may change nothing in a pod's status but a condition
      reason: Forbidden
      expression: >-
        variables.part != 'status' ||
        [variables.new.status, variables.old.status].all(side, side.all(key, key == 'conditions' ||
        [variables.new.status, variables.old.status].all(other, key in other && other[key] == side[key])))
    - message: levee may change no condition but levee.dev/DisruptionPending
      reason: Forbidden
      expression: >-
        variables.part != 'status' ||
        variables.new.status.?conditions.orValue([]).filter(c, c.type != 'levee.dev/DisruptionPending') ==
        variables.old.status.?conditions.orValue([]).filter(c, c.type != 'levee.dev/DisruptionPending')
    - message: levee may not scale a ReplicaSet up
      reason: Forbidden
      expression: >-
        variables.part != 'scale' ||
        variables.new.?spec.?replicas.orValue(0) <= variables.old.?spec.?replicas.orValue(0)
    - message: levee may not evict a pod without a UID precondition
      reason: Forbidden
      expression: >-
        variables.part != 'eviction' || variables.new.?deleteOptions.?preconditions.?uid.orValue('') != ''
---
apiVersion: admissionregistration.k8s.io/v1
kind: ValidatingAdmissionPolicyBinding
metadata:
  name: {{ .Release.Name }}-remedies
  labels: {{ include "levee.labels" . }}
spec:
  policyName: {{ .Release.Name }}-remedies
  validationActions: [Deny]
{{- end }}
