{{/* Also the pods' selector, so nothing here may change between versions. */}}
{{- define "levee.labels" -}}
{app.kubernetes.io/name: levee, app.kubernetes.io/instance: {{ quote .Release.Name }}}
{{- end }}

{{- define "levee.chaosNamespace" -}}
{{ .Values.chaosNamespace | default .Release.Namespace }}
{{- end }}

{{/* Empty unless a controller with a webhook is on. */}}
{{- define "levee.servesWebhooks" -}}
{{ if or .Values.controllers.budgets (index .Values.controllers "control-plane") }}true{{ end }}
{{- end }}

{{/* The Secret to mount, or empty if levee manages its own certificates or needs none. */}}
{{- define "levee.mountedSecret" -}}
{{- with .Values.certificates }}
{{- if and .certManager .secretName }}
{{- fail "set certificates.certManager or certificates.secretName, not both" }}
{{- else if include "levee.servesWebhooks" $ }}
{{- .certManager | ternary (printf "%s-serving" $.Release.Name) .secretName }}
{{- end }}
{{- end }}
{{- end }}

{{/* Empty under `helm template`, which Argo CD uses: that cannot look into a cluster, and runs no hook as Helm does. */}}
{{- define "levee.isRunByHelm" -}}
{{ if lookup "v1" "Namespace" "" "kube-system" }}true{{ end }}
{{- end }}

{{/* Before 3.19, Helm leaves the other objects of a hook behind when its Job fails. */}}
{{- define "levee.reattachesOnUninstall" -}}
{{ if and (include "levee.isRunByHelm" .) (semverCompare ">=3.19.0-0" .Capabilities.HelmVersion.Version) }}true{{ end }}
{{- end }}

{{/* These two have defaults here as well, since `helm upgrade --reuse-values` does not read those of a newer chart. */}}
{{- define "levee.ports" -}}
{webhook: {{ (.Values.ports).webhook | default 9443 }}, metrics: {{ (.Values.ports).metrics | default 8080 }}}
{{- end }}

{{- define "levee.installsPolicyCrd" -}}
{{ if ne (toString .Values.policyCrd) "false" }}true{{ end }}
{{- end }}
