{{- if .Values.schema -}}
apiVersion: v1
kind: ConfigMap
metadata:
  name: {{ include "dimkey.name" . }}-schema
  labels:
    {{- include "dimkey.labels" . | nindent 4 }}
data:
  schema.yaml: {{ quote .Values.schema }}
{{- end }}
