{{/* At most 45 characters, because a CronJob's name, with "-backup", may have 52. */}}
{{- define "dimkey.name" -}}
{{- $name := ternary .Release.Name (printf "%s-dimkey" .Release.Name) (contains "dimkey" .Release.Name) -}}
{{- if gt (len $name) 45 -}}
{{- $name = printf "%s-%s" (trunc 36 $name) (sha256sum $name | trunc 8) -}}
{{- end -}}
{{- $name -}}
{{- end }}

{{- define "dimkey.releaseLabels" -}}
app.kubernetes.io/name: dimkey
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "dimkey.serverLabels" -}}
{{ include "dimkey.releaseLabels" . }}
app.kubernetes.io/component: server
{{- end }}

{{- define "dimkey.labels" -}}
{{ include "dimkey.releaseLabels" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
helm.sh/chart: {{ printf "%s-%s" .Chart.Name .Chart.Version | replace "+" "_" }}
{{- end }}

{{- define "dimkey.host" -}}
{{ include "dimkey.name" . }}.{{ .Release.Namespace }}.svc
{{- end }}

{{/* Not empty if there can be more than one pod. */}}
{{- define "dimkey.several" -}}
{{ if or (gt (int .Values.replicas) 1) .Values.autoscaling.enabled }}true{{ end }}
{{- end }}

{{- define "dimkey.postgresVariable" -}}
- name: DIMKEYD_POSTGRES
  valueFrom:
    secretKeyRef: {name: {{ quote .Values.postgres.secret }}, key: {{ quote .Values.postgres.key }}}
{{- end }}

{{/* The job label of this release's metrics. */}}
{{- define "dimkey.job" -}}
{{ .Release.Namespace }}/{{ include "dimkey.name" . }}
{{- end }}

{{- define "dimkey.tlsSecret" -}}
{{ .Values.tls.existingSecret | default (printf "%s-tls" (include "dimkey.name" .)) }}
{{- end }}

{{- define "dimkey.tokensSecret" -}}
{{ .Values.auth.existingSecret | default (printf "%s-tokens" (include "dimkey.name" .)) }}
{{- end }}

{{/* 512Mi or 2Gi, as a number of mebibytes. */}}
{{- define "dimkey.mebibytes" -}}
{{ mul (regexFind "[0-9]+" . | atoi) (ternary 1024 1 (hasSuffix "Gi" .)) }}
{{- end }}

{{- define "dimkey.resources" -}}
{{- $cache := include "dimkey.mebibytes" .Values.cacheMemory -}}
{{- $working := include "dimkey.mebibytes" .Values.workingMemory -}}
resources:
  requests:
    memory: {{ add $cache $working }}Mi
    {{- with .Values.cpu.request }}
    cpu: {{ quote . }}
    {{- end }}
  limits:
    memory: {{ add $cache $cache $working }}Mi
    {{- with .Values.cpu.limit }}
    cpu: {{ quote . }}
    {{- end }}
{{- end }}

{{/* What every pod's spec has. */}}
{{- define "dimkey.pod" -}}
automountServiceAccountToken: false
# A Service named dimkey would otherwise set variables that start with DIMKEY_.
enableServiceLinks: false
securityContext:
  {{- toYaml .Values.podSecurityContext | nindent 2 }}
{{- with .Values.image.pullSecrets }}
imagePullSecrets:
  {{- range . }}
  - name: {{ quote . }}
  {{- end }}
{{- end }}
{{- range $field := list "nodeSelector" "tolerations" }}
{{- with get $.Values $field }}
{{ $field }}:
  {{- toYaml . | nindent 2 }}
{{- end }}
{{- end }}
{{- end }}

{{/* What every container has. */}}
{{- define "dimkey.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
terminationMessagePolicy: FallbackToLogsOnError
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities:
    drop: [ALL]
{{- end }}

{{/* The spec of a pod that runs the command once. Takes the context, a token's name and arguments. */}}
{{- define "dimkey.commandPod" -}}
{{- $ := .context -}}
{{ include "dimkey.pod" $ }}
restartPolicy: Never
containers:
  - name: dimkey
    {{- include "dimkey.container" $ | nindent 4 }}
    command: [dimkey]
    args: {{ toJson .args }}
    env:
      - {name: DIMKEY_SERVER, value: "{{ include "dimkey.host" $ }}:{{ $.Values.service.port }}"}
      - {name: DIMKEY_TOKEN_FILE, value: /etc/dimkey/token}
      - {name: DIMKEY_TLS_CA, value: /etc/dimkey/ca.crt}
      {{- if $.Values.tls.clientSecret }}
      - {name: DIMKEY_TLS_CERT, value: /etc/dimkey/tls.crt}
      - {name: DIMKEY_TLS_KEY, value: /etc/dimkey/tls.key}
      {{- end }}
    resources:
      requests: {cpu: 10m, memory: 64Mi}
      limits: {memory: 256Mi}
    volumeMounts:
      - {name: credentials, mountPath: /etc/dimkey, readOnly: true}
volumes:
  - name: credentials
    projected:
      defaultMode: 288 # 0440
      sources:
        - secret:
            name: {{ include "dimkey.tokensSecret" $ | quote }}
            items: [{key: {{ .token }}, path: token}]
        - secret:
            name: {{ include "dimkey.tlsSecret" $ | quote }}
            items: [{key: ca.crt, path: ca.crt}]
        {{- with $.Values.tls.clientSecret }}
        - secret:
            name: {{ quote . }}
            items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
        {{- end }}
{{- end }}
