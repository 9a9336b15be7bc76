{{- if .Values.prometheusRule.enabled }}
{{- if not .Values.serviceMonitor.enabled }}
{{- fail "prometheusRule needs serviceMonitor.enabled, which gives the metrics the job label that the rules select" }}
{{- end }}
{{- $group := .Files.Get "files/alerts.yaml"
  | replace `job="dimkey"` (printf `namespace=%q, job=%q` .Release.Namespace (include "dimkey.job" .))
  | replace "> 1 / 100" (printf "> %v / 100" .Values.prometheusRule.unknownKeyPercent)
  | fromYaml | dig "groups" list | first }}
{{- $rules := list }}
{{- $unknown := .Values.prometheusRule.disabled }}
{{- range $group.rules }}
  {{- if not (has .alert $.Values.prometheusRule.disabled) }}
    {{- $rules = append $rules . }}
  {{- end }}
  {{- $unknown = without $unknown .alert }}
{{- end }}
{{- with $unknown }}
{{- fail (printf "prometheusRule.disabled: there is no alert named %s" (join ", " .)) }}
{{- end -}}
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: {{ include "dimkey.name" . }}
  labels:
    {{- merge dict .Values.prometheusRule.labels (include "dimkey.labels" . | fromYaml) | toYaml | nindent 4 }}
spec:
  groups:
    {{- set $group "rules" $rules | list | toYaml | nindent 4 }}
{{- end }}
