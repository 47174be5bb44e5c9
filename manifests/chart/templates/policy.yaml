{{- if (.Values.policy).enabled }}
{{- if not .Values.controllers.budgets }}
{{- fail "policy.enabled needs controllers.budgets" }}
{{- end }}
apiVersion: levee.dev/v1alpha1
kind: BudgetPolicy
metadata:
  name: default
  {{- /*
  Helm cannot install an object together with its CRD. So the first time this is a hook, with the marks by which
  the next upgrade adopts it. It must not stay one: each run of a hook would delete the policy and its budgets.
  A rollback to that first revision deletes the adopted policy, and the hook then makes it again. Argo CD needs no
  hook, and would apply no change to one.
  */}}
  {{- $isHook := and (include "levee.isRunByHelm" .) (include "levee.installsPolicyCrd" .) (not (.Capabilities.APIVersions.Has "levee.dev/v1alpha1")) }}
  {{- if $isHook }}
  labels:
    app.kubernetes.io/managed-by: {{ .Release.Service }}
  {{- end }}
  {{- if or $isHook .Values.policy.keepAfter }}
  annotations:
  {{- end }}
  {{- if $isHook }}
    helm.sh/hook: post-install,post-upgrade{{ if not .Values.policy.keepAfter }},post-rollback{{ end }}
    helm.sh/hook-delete-policy: hook-failed
    meta.helm.sh/release-name: {{ quote .Release.Name }}
    meta.helm.sh/release-namespace: {{ quote .Release.Namespace }}
  {{- end }}
  {{- if .Values.policy.keepAfter }}
    helm.sh/resource-policy: keep
    argocd.argoproj.io/sync-options: Prune=false,Delete=false
    kustomize.toolkit.fluxcd.io/prune: disabled
  {{- end }}
spec:
  {{- with .Values.policy.keepAfter }}
  keepAfter: {{ quote . }}
  {{- end }}
  {{- if .Values.policy.binding }}
  binding: true
  {{- end }}
  template:
    metadata:
      annotations:
        levee.dev/mode: {{ dig "mode" "audit" .Values.policy }}
        {{- range $name, $value := .Values.policy.settings }}
        {{ printf "levee.dev/%s" $name | quote }}: {{ toString $value | quote }}
        {{- end }}
    spec:
      maxUnavailable: {{ dig "maxUnavailable" "25%" .Values.policy | toJson }}
{{- end }}
