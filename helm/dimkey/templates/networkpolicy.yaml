{{- if .Values.networkPolicy.enabled -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: {{ include "dimkey.name" . }}
  labels:
    {{- include "dimkey.labels" . | nindent 4 }}
spec:
  podSelector:
    matchLabels:
      {{- include "dimkey.serverLabels" . | nindent 6 }}
  # A single server opens no connections, so it has no egress rule.
  policyTypes: [Ingress, Egress]
  {{- if and .Values.postgres.secret .Values.networkPolicy.postgresEgress }}
  egress:
    {{- toYaml .Values.networkPolicy.postgresEgress | nindent 4 }}
  {{- end }}
  ingress:
    - ports: [{port: grpc}]
      from:
        - podSelector:
            matchLabels:
              {{- include "dimkey.releaseLabels" . | nindent 14 }}
        {{- with .Values.networkPolicy.clients }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    {{- /* A rule with an empty `from` would admit everyone. */}}
    {{- with .Values.networkPolicy.scrapers }}
    - ports: [{port: metrics}]
      from:
        {{- toYaml . | nindent 8 }}
    {{- end }}
{{- end }}
