{{- /*
Puts back the pods that a surge had detached. It runs after the uninstall, when levee can detach no more and its
webhook is out of the way. Its account may patch every pod, so there is no hook unless that is sure to be deleted,
whether the Job succeeds or fails.
*/}}
{{- define "levee.reattachMetadata" -}}
name: {{ .Release.Name }}-reattach
labels: {{ include "levee.labels" . }}
annotations:
  helm.sh/hook: post-delete
  helm.sh/hook-delete-policy: before-hook-creation,hook-succeeded,hook-failed
{{- end }}
{{- if and .Values.controllers.budgets .Values.remedies (include "levee.reattachesOnUninstall" .) }}
apiVersion: v1
kind: ServiceAccount
metadata:
  namespace: {{ quote .Release.Namespace }}
  {{- include "levee.reattachMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "-1"
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  {{- include "levee.reattachMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "-1"
rules:
  - {apiGroups: [""], resources: [pods], verbs: [list, patch]}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  {{- include "levee.reattachMetadata" . | nindent 2 }}
    helm.sh/hook-weight: "-1"
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: ClusterRole, name: {{ .Release.Name }}-reattach}
subjects:
  - {kind: ServiceAccount, name: {{ .Release.Name }}-reattach, namespace: {{ quote .Release.Namespace }}}
---
apiVersion: batch/v1
kind: Job
metadata:
  namespace: {{ quote .Release.Namespace }}
  {{- include "levee.reattachMetadata" . | nindent 2 }}
    helm.sh/hook-output-log-policy: hook-failed
spec:
  # Also ends a pod that cannot start, well before Helm would stop waiting.
  activeDeadlineSeconds: 120
  backoffLimit: 3
  template:
    spec:
      serviceAccountName: {{ .Release.Name }}-reattach
      restartPolicy: Never
      enableServiceLinks: false
      {{- range $field, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: levee
          {{- with .Values.image }}
          image: "{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}"
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args: [reattach, --all-namespaces]
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
{{- end }}
