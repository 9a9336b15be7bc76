{{- if .Values.backup.enabled }}
{{- if not .Values.backup.existingClaim -}}
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: {{ include "dimkey.name" . }}-backups
  labels:
    {{- include "dimkey.labels" . | nindent 4 }}
  annotations:
    helm.sh/resource-policy: keep
spec:
  accessModes: [{{ .Values.backup.accessMode }}]
  {{- with .Values.backup.storageClass }}
  storageClassName: {{ quote . }}
  {{- end }}
  resources:
    requests:
      storage: {{ .Values.backup.size }}
{{- end }}
---
# The job only asks. The server, which has the volume, writes the backup.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: {{ include "dimkey.name" . }}-backup
  labels:
    {{- include "dimkey.labels" . | nindent 4 }}
spec:
  schedule: {{ quote .Values.backup.schedule }}
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      # A job that hung would otherwise block all later ones.
      activeDeadlineSeconds: 21600
      template:
        metadata:
          labels:
            {{- include "dimkey.releaseLabels" . | nindent 12 }}
            app.kubernetes.io/component: backup
        spec:
          {{- $args := list "backup" "scheduled" (printf "--keep=%d" (int .Values.backup.keep)) }}
          {{- include "dimkey.commandPod" (dict "context" . "token" "backup" "args" $args) | nindent 10 }}
{{- end }}
