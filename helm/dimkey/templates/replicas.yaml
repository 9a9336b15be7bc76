{{- $name := include "dimkey.name" . }}
{{- if .Values.postgres.secret }}
# Its name has every ready pod's address, so that one client can spread its calls over them all.
apiVersion: v1
kind: Service
metadata:
  name: {{ $name }}-replicas
  labels:
    {{- include "dimkey.labels" . | nindent 4 }}
spec:
  clusterIP: None
  selector:
    {{- include "dimkey.serverLabels" . | nindent 4 }}
  ports:
    - {name: grpc, port: 7411, targetPort: grpc, appProtocol: tls}
{{- end }}
{{- if include "dimkey.several" . }}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: {{ $name }}
  labels:
    {{- include "dimkey.labels" . | nindent 4 }}
spec:
  maxUnavailable: {{ .Values.maxUnavailable }}
  # While PostgreSQL is away no pod is ready, and that should not hold up a node's drain.
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "dimkey.serverLabels" . | nindent 6 }}
{{- end }}
{{- if .Values.autoscaling.enabled }}
{{- if not .Values.cpu.request }}
{{- fail "autoscaling needs cpu.request, of which it takes a percentage" }}
{{- end }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: {{ $name }}
  labels:
    {{- include "dimkey.labels" . | nindent 4 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: StatefulSet, name: {{ $name }}}
  minReplicas: {{ .Values.autoscaling.minReplicas }}
  maxReplicas: {{ .Values.autoscaling.maxReplicas }}
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: {{ .Values.autoscaling.cpuPercent }}}
  # A new replica has to catch up, so one is not given up between two loads.
  behavior:
    scaleDown: {stabilizationWindowSeconds: 1800}
{{- end }}
