{{- /*
Helm's crds/ folder can neither depend on a value nor be upgraded, so these are templates. One that belongs
to something else, such as OpenKruise, is left out.
*/}}
{{- range $controller := list "budgets" "chaos" }}
{{- if index $.Values.controllers $controller }}
{{- range $.Files.Get (printf "files/crds/%s/crds.yaml" $controller) | splitList "\n---\n" | rest }}
{{- $crd := fromYaml . }}
{{- $stored := lookup $crd.apiVersion $crd.kind "" $crd.metadata.name }}
{{- $marks := dig "metadata" "annotations" dict $stored }}
{{- $owner := list (get $marks "meta.helm.sh/release-namespace") (get $marks "meta.helm.sh/release-name") }}
{{- $isWanted := eq $crd.spec.group "levee.dev" | ternary (include "levee.installsPolicyCrd" $) $.Values.crds }}
{{- if and $isWanted (or (not $stored) (deepEqual $owner (list $.Release.Namespace $.Release.Name))) }}
{{- $_ := set $crd.metadata.annotations "helm.sh/resource-policy" "keep" }}
---
{{ toYaml $crd }}
{{- end }}
{{- end }}
{{- end }}
{{- end }}
