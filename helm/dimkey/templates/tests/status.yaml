# Passes if the Service reaches a server that has its store open, over TLS and with a token.
apiVersion: v1
kind: Pod
metadata:
  name: {{ include "dimkey.name" . }}-test
  labels:
    {{- include "dimkey.labels" . | nindent 4 }}
    app.kubernetes.io/component: test
  annotations:
    helm.sh/hook: test
spec:
  {{- include "dimkey.commandPod" (dict "context" . "token" "helm-test" "args" (list "status")) | nindent 2 }}
