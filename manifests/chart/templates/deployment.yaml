{{- if not (has true (values .Values.controllers)) }}
{{- fail "turn on at least one of controllers" }}
{{- end }}
{{- if not (regexMatch "^[a-z][-a-z0-9]*$" .Release.Name) }}
{{- fail "the release's name is also a Service's: start it with a letter, and use no dot" }}
{{- end }}
{{- if and .Values.requireTwoNodes (lt (int .Values.replicas) 2) }}
{{- fail "requireTwoNodes needs at least two replicas" }}
{{- end }}
{{- $secret := include "levee.mountedSecret" . }}
{{- $ports := include "levee.ports" . | fromYaml }}
{{- $clientCa := .Values.certificates.clientCaConfigMap -}}
apiVersion: v1
kind: ServiceAccount
metadata:
  name: {{ .Release.Name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "levee.labels" . }}
{{- if not .Values.priorityClassName }}
---
apiVersion: scheduling.k8s.io/v1
kind: PriorityClass
metadata:
  name: {{ .Release.Name }}
  labels: {{ include "levee.labels" . }}
value: 1000000000
{{- end }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "levee.labels" . }}
spec:
  replicas: {{ .Values.replicas }}
  strategy:
    {{- if .Values.hostNetwork }}
    {{- /* A further replica would need a further node, since it cannot share a node's ports. */}}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 1}
    {{- else }}
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
    {{- end }}
  selector:
    matchLabels: {{ include "levee.labels" . }}
  template:
    metadata:
      labels: {{ include "levee.labels" . }}
      {{- with .Values.podAnnotations }}
      annotations: {{ toJson . }}
      {{- end }}
    spec:
      serviceAccountName: {{ .Release.Name }}
      priorityClassName: {{ .Values.priorityClassName | default .Release.Name }}
      enableServiceLinks: false
      {{- if .Values.hostNetwork }}
      hostNetwork: true
      {{- end }}
      {{- range $field, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" }}
      {{- if $value }}
      {{ $field }}: {{ toJson $value }}
      {{- end }}
      {{- end }}
      securityContext:
        runAsNonRoot: true
        seccompProfile: {type: RuntimeDefault}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: DoNotSchedule
          {{- if .Values.requireTwoNodes }}
          minDomains: 2
          {{- end }}
          nodeTaintsPolicy: Honor
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{ include "levee.labels" . }}
        - topologyKey: topology.kubernetes.io/zone
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          matchLabelKeys: [pod-template-hash]
          labelSelector:
            matchLabels: {{ include "levee.labels" . }}
      containers:
        - name: levee
          {{- with .Values.image }}
          image: "{{ .repository }}:{{ .tag | default $.Chart.AppVersion }}{{ with .digest }}@{{ . }}{{ end }}"
          imagePullPolicy: {{ .pullPolicy }}
          {{- end }}
          args:
            - run
            - --name={{ .Release.Name }}
            - --log-format={{ .Values.logFormat }}
            {{- range $controller, $on := .Values.controllers }}
            {{- if $on }}
            - --controllers={{ $controller }}
            {{- end }}
            {{- end }}
            {{- if and .Values.controllers.chaos .Values.chaosNamespace }}
            - --chaos-namespace={{ .Values.chaosNamespace }}
            {{- end }}
            {{- if ne (int $ports.webhook) 9443 }}
            - --webhook-port={{ $ports.webhook }}
            {{- end }}
            {{- if ne (int $ports.metrics) 8080 }}
            - --metrics-port={{ $ports.metrics }}
            {{- end }}
            {{- if $secret }}
            - --cert-dir=/etc/levee/tls
            {{- end }}
            {{- if $clientCa }}
            - --client-ca=/etc/levee/client-ca/ca.crt
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          {{- with .Values.env }}
          env: {{ toJson . }}
          {{- end }}
          ports:
            - {name: webhook, containerPort: {{ $ports.webhook }}}
            - {name: metrics, containerPort: {{ $ports.metrics }}}
          startupProbe:
            httpGet: {path: /healthz, port: metrics}
            periodSeconds: 2
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: metrics}
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /readyz, port: metrics}
            periodSeconds: 5
            timeoutSeconds: 3
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          terminationMessagePolicy: FallbackToLogsOnError
      {{- if or $secret $clientCa }}
          volumeMounts:
            {{- if $secret }}
            - {name: tls, mountPath: /etc/levee/tls, readOnly: true}
            {{- end }}
            {{- if $clientCa }}
            - {name: client-ca, mountPath: /etc/levee/client-ca, readOnly: true}
            {{- end }}
      volumes:
        {{- with $secret }}
        - name: tls
          secret: {secretName: {{ quote . }}}
        {{- end }}
        {{- with $clientCa }}
        - name: client-ca
          configMap: {name: {{ quote . }}}
        {{- end }}
      {{- end }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ .Release.Name }}
  namespace: {{ quote .Release.Namespace }}
  labels: {{ include "levee.labels" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels: {{ include "levee.labels" . }}
