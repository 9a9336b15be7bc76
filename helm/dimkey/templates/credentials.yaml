{{- /*
Every Secret that the chart makes. They share random values, so they share a template. Each value is
taken from the cluster if it is there, so deleting a Secret is how to have an upgrade replace it.
*/}}
{{- define "dimkey.secret" }}
---
apiVersion: v1
kind: Secret
metadata:
  name: {{ .name }}
  labels:
    {{- include "dimkey.labels" .context | nindent 4 }}
type: {{ .type | default "Opaque" }}
data:
  {{- toYaml .data | nindent 2 }}
{{- end }}

{{- $name := include "dimkey.name" . }}
{{- $namespace := .Release.Namespace }}
{{- $trust := dict }}

{{- if not .Values.tls.existingSecret }}
  {{- /* The authority's key has a Secret of its own, which no pod mounts. */}}
  {{- $ca := (lookup "v1" "Secret" $namespace (print $name "-ca")).data }}
  {{- if not $ca }}
    {{- $made := genCA (print $name "-ca") 3650 }}
    {{- $ca = dict "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key) }}
  {{- end }}
  {{- $trust = dict "ca.crt" (get $ca "tls.crt") }}
  {{- include "dimkey.secret" (dict "context" . "name" (print $name "-ca") "type" "kubernetes.io/tls" "data" $ca) }}

  {{- /* The loopback names are for kubectl port-forward. */}}
  {{- $host := include "dimkey.host" . }}
  {{- $names := list $name (print $name "." $namespace) $host (print $host "." .Values.clusterDomain) "localhost" }}
  {{- if .Values.postgres.secret }}
    {{- $all := print $name "-replicas" }}
    {{- $names = concat $names (list $all (print $all "." $namespace) (print $all "." $namespace ".svc") (print $all "." $namespace ".svc." .Values.clusterDomain)) }}
  {{- end }}
  {{- $names = concat $names .Values.tls.extraNames }}
  {{- $issuedFor := merge (dict "names" (join "\n" $names | b64enc)) $trust }}
  {{- $tls := (lookup "v1" "Secret" $namespace (print $name "-tls")).data | default dict }}
  {{- if not (deepEqual (pick $tls "names" "ca.crt") $issuedFor) }}
    {{- $made := genSignedCert $name (list "127.0.0.1" "::1") $names 3650 (buildCustomCert (get $ca "tls.crt") (get $ca "tls.key")) }}
    {{- $tls = merge (dict "tls.crt" (b64enc $made.Cert) "tls.key" (b64enc $made.Key)) $issuedFor }}
  {{- end }}
  {{- include "dimkey.secret" (dict "context" . "name" (print $name "-tls") "type" "kubernetes.io/tls" "data" $tls) }}
{{- end }}

{{- if not .Values.auth.existingSecret }}
  {{- $file := "" }}
  {{- range $client, $roles := .Values.auth.clients }}
    {{- if $roles }}
      {{- $secret := print $name "-client-" $client }}
      {{- $token := dig "data" "token" (randAlphaNum 40 | b64enc) (lookup "v1" "Secret" $namespace $secret) }}
      {{- $file = printf "%s%s %s %s\n" $file $client (join "," $roles) (b64dec $token | trim) }}
      {{- include "dimkey.secret" (dict "context" $ "name" $secret "data" (merge (dict "token" $token) $trust)) }}
    {{- end }}
  {{- end }}

  {{- $own := dict "helm-test" "load" }}
  {{- if .Values.backup.enabled }}
    {{- $_ := set $own "backup" "admin" }}
  {{- end }}
  {{- $kept := lookup "v1" "Secret" $namespace (print $name "-tokens") }}
  {{- $data := dict }}
  {{- range $client, $role := $own }}
    {{- $token := dig "data" $client (randAlphaNum 40 | b64enc) $kept }}
    {{- $file = printf "%s%s %s %s\n" $file $client $role (b64dec $token) }}
    {{- $_ := set $data $client $token }}
  {{- end }}
  {{- include "dimkey.secret" (dict "context" . "name" (print $name "-tokens") "data" (set $data "tokens" (b64enc $file))) }}
{{- end }}
