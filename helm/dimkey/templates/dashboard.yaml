{{- if .Values.dashboard.enabled -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "dimkey.name" . }}-dashboard
  labels:
    {{- merge dict .Values.dashboard.labels (include "dimkey.labels" . | fromYaml) | toYaml | nindent 4 }}
data:
  dimkey.json: |
    {{- .Files.Get "files/dashboard.json" | nindent 4 }}
{{- end }}
