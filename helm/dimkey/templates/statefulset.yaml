{{- if gt (int .Values.replicas) 1 }}
{{- fail "replicas must be 0 or 1: without a shared authority, each replica would have its own store and issue the same surrogate keys to different members" }}
{{- end }}
{{- if and .Values.restore.once (not .Values.backup.enabled) }}
{{- fail "restore needs backup.enabled, which mounts the volume of backups" }}
{{- end }}
{{- $working := include "dimkey.mebibytes" .Values.workingMemory | atoi }}
{{- if lt $working 512 }}
{{- fail "workingMemory must be at least 512Mi" }}
{{- end }}
{{- $name := include "dimkey.name" . -}}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ $name }}
  labels:
    {{- include "dimkey.labels" . | nindent 4 }}
spec:
  replicas: {{ .Values.replicas }}
  serviceName: {{ $name }}-headless
  # With the default, a pod that cannot start would not be replaced by the upgrade that mends it.
  podManagementPolicy: Parallel
  selector:
    matchLabels:
      {{- include "dimkey.serverLabels" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- merge (include "dimkey.serverLabels" . | fromYaml) .Values.podLabels | toYaml | nindent 8 }}
      annotations:
        # The schema is read at start. Certificates and tokens are read again when they change.
        checksum/schema: {{ sha256sum .Values.schema | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      {{- include "dimkey.pod" . | nindent 6 }}
      {{- with .Values.priorityClassName }}
      priorityClassName: {{ quote . }}
      {{- end }}
      {{- with .Values.affinity }}
      affinity:
        {{- toYaml . | nindent 8 }}
      {{- end }}
      {{- with .Values.restore }}
      {{- if .once }}
      initContainers:
        - name: restore
          {{- include "dimkey.container" $ | nindent 10 }}
          command: [sh, -ec]
          # The mark comes last, so a restore that is cut short is done again.
          args:
            - |
              [ ! -e /data/restored-{{ .once }} ] || exit 0
              rm -rf /data/restoring
              dimkey restore /backups/{{ .from }} --data /data/restoring{{ with .id }} --id {{ int . }}{{ end }}
              [ ! -e /data/store ] || mv /data/store "$(mktemp -d /data/replaced-XXXXXX)"
              mv /data/restoring /data/store
              touch /data/restored-{{ .once }}
              sync /data
          {{- include "dimkey.resources" $ | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: backups, mountPath: /backups, readOnly: true}
      {{- end }}
      {{- end }}
      containers:
        - name: dimkeyd
          {{- include "dimkey.container" . | nindent 10 }}
          command: [dimkeyd]
          args:
            - --data=/data/store
            - --listen=0.0.0.0:7411
            - --health-listen=0.0.0.0:7412
            - --metrics-listen=0.0.0.0:9411
            - --cache-memory={{ include "dimkey.mebibytes" .Values.cacheMemory }}M
            - --request-memory={{ div $working 2 }}M
            - --garbage-size={{ include "dimkey.mebibytes" .Values.garbage.size }}M
            - --garbage-days={{ .Values.garbage.days }}
            - --log-level={{ .Values.logLevel }}
            - --tokens=/etc/dimkey/tokens
            - --tls-cert=/etc/dimkey/tls.crt
            - --tls-key=/etc/dimkey/tls.key
            {{- if .Values.tls.clientSecret }}
            - --tls-client-ca=/etc/dimkey/client-ca.crt
            {{- end }}
            {{- if .Values.schema }}
            - --schema=/etc/dimkey/schema.yaml
            {{- end }}
            {{- if .Values.backup.enabled }}
            - --backup-dir=/backups
            {{- end }}
            {{- range .Values.extraArgs }}
            - {{ quote . }}
            {{- end }}
          ports:
            - {name: grpc, containerPort: 7411}
            - {name: health, containerPort: 7412}
            - {name: metrics, containerPort: 9411}
          # The kubelet's gRPC probes are plaintext, so they have a port that serves only health.
          startupProbe:
            grpc: {port: 7412, service: dimkey.v1.DimkeyService}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 900 # Half an hour, for recovery on a slow disk.
          readinessProbe:
            grpc: {port: 7412, service: dimkey.v1.DimkeyService}
            periodSeconds: 5
            timeoutSeconds: 5
          livenessProbe:
            grpc: {port: 7412}
            timeoutSeconds: 5
            failureThreshold: 6
          {{- include "dimkey.resources" . | nindent 10 }}
          volumeMounts:
            - {name: data, mountPath: /data}
            - {name: configuration, mountPath: /etc/dimkey, readOnly: true}
            {{- if .Values.backup.enabled }}
            - {name: backups, mountPath: /backups}
            {{- end }}
      volumes:
        - name: configuration
          projected:
            defaultMode: 288 # 0440
            sources:
              - secret:
                  name: {{ include "dimkey.tokensSecret" . | quote }}
                  items: [{key: tokens, path: tokens}]
              - secret:
                  name: {{ include "dimkey.tlsSecret" . | quote }}
                  items: [{key: tls.crt, path: tls.crt}, {key: tls.key, path: tls.key}]
              {{- with .Values.tls.clientSecret }}
              - secret:
                  name: {{ quote . }}
                  items: [{key: ca.crt, path: client-ca.crt}]
              {{- end }}
              {{- if .Values.schema }}
              - configMap:
                  name: {{ $name }}-schema
              {{- end }}
        {{- if .Values.backup.enabled }}
        - name: backups
          persistentVolumeClaim:
            claimName: {{ .Values.backup.existingClaim | default (printf "%s-backups" $name) | quote }}
        {{- end }}
  volumeClaimTemplates:
    - apiVersion: v1
      kind: PersistentVolumeClaim
      metadata:
        name: data
      spec:
        accessModes: [ReadWriteOnce]
        {{- with .Values.persistence.storageClass }}
        storageClassName: {{ quote . }}
        {{- end }}
        resources:
          requests:
            storage: {{ .Values.persistence.size }}
