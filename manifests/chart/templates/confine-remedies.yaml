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
      - {apiGroups: [""], apiVersions: [v1], operations: [UPDATE], resources: [pods/status], scope: "*"}
      - {apiGroups: [apps], apiVersions: [v1], operations: [UPDATE], resources: [replicasets/scale], scope: "*"}
      - {apiGroups: [""], apiVersions: [v1], operations: [CREATE], resources: [pods/eviction], scope: "*"}
  matchConditions:
    - name: levee
      expression: request.userInfo.username == 'system:serviceaccount:{{ .Release.Namespace }}:{{ .Release.Name }}'
  # Fields are compared by walking the keys, so those that a later Kubernetes adds are covered too.
  validations:
    - message: levee may not change a pod's metadata
      reason: Forbidden
      # The API server keeps managedFields by itself, and ignores what a request to a subresource says of them.
      expression: >-
        request.subResource != 'status' ||
        [object.metadata, oldObject.metadata].all(side, side.all(key, key == 'managedFields' ||
        key in object.metadata && key in oldObject.metadata && object.metadata[key] == oldObject.metadata[key]))
    - message: levee may change nothing in a pod's status but a condition
      reason: Forbidden
      expression: >-
        request.subResource != 'status' ||
        [object.status, oldObject.status].all(side, side.all(key, key == 'conditions' ||
        key in object.status && key in oldObject.status && object.status[key] == oldObject.status[key]))
    - message: levee may change no condition but levee.dev/DisruptionPending
      reason: Forbidden
      expression: >-
        request.subResource != 'status' ||
        object.status.?conditions.orValue([]).filter(c, c.type != 'levee.dev/DisruptionPending') ==
        oldObject.status.?conditions.orValue([]).filter(c, c.type != 'levee.dev/DisruptionPending')
    - message: levee may not scale a ReplicaSet up
      reason: Forbidden
      expression: >-
        request.subResource != 'scale' ||
        object.?spec.?replicas.orValue(0) <= oldObject.?spec.?replicas.orValue(0)
    - message: levee may not evict a pod without a UID precondition
      reason: Forbidden
      expression: >-
        request.subResource != 'eviction' || object.?deleteOptions.?preconditions.?uid.orValue('') != ''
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
