{{- if .Values.serviceMonitor.enabled -}}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: {{ include "dimkey.name" . }}
  labels:
    {{- merge dict .Values.serviceMonitor.labels (include "dimkey.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  selector:
    matchLabels:
      {{- include "dimkey.releaseLabels" . | nindent 6 }}
      app.kubernetes.io/component: metrics
  endpoints:
    - port: metrics
      interval: {{ .Values.serviceMonitor.interval }}
      relabelings:
        - {action: replace, targetLabel: job, replacement: {{ include "dimkey.job" . | quote }}}
{{- end }}
