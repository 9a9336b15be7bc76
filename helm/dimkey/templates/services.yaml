apiVersion: v1
kind: Service
metadata:
  name: {{ include "dimkey.name" . }}
  labels:
    {{- include "dimkey.labels" . | nindent 4 }}
  {{- with .Values.service.annotations }}
  annotations:
    {{- toYaml . | nindent 4 }}
  {{- end }}
spec:
  type: {{ .Values.service.type }}
  selector:
    {{- include "dimkey.serverLabels" . | nindent 4 }}
  ports:
    - {name: grpc, port: {{ .Values.service.port }}, targetPort: grpc, appProtocol: tls}
---
# The metrics have no authentication, so they stay off the Service that may face outwards.
apiVersion: v1
kind: Service
metadata:
  name: {{ include "dimkey.name" . }}-headless
  labels:
    {{- include "dimkey.labels" . | nindent 4 }}
    app.kubernetes.io/component: metrics
spec:
  clusterIP: None
  selector:
    {{- include "dimkey.serverLabels" . | nindent 4 }}
  ports:
    - {name: metrics, port: 9411, targetPort: metrics, appProtocol: http}
