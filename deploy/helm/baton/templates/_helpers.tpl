{{/* Short enough for the longest suffix, -generation. */}}
{{- define "baton.name" -}}
{{ .Release.Name | trunc 52 | trimSuffix "-" }}
{{- end }}

{{- define "baton.selector" -}}
app.kubernetes.io/name: baton
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* These two take (list $ component). */}}
{{- define "baton.labels" -}}
{{ include "baton.selector" (first .) }}
app.kubernetes.io/component: {{ last . }}
{{- end }}

{{- define "baton.metadata" -}}
name: {{ include "baton.name" (first .) }}-{{ last . }}
namespace: {{ (first .).Release.Namespace | quote }}
labels:
  {{- include "baton.labels" . | nindent 2 }}
{{- end }}

{{- define "baton.secret" -}}
{{ .Values.secrets.existingSecret | default (printf "%s-keys" (include "baton.name" .)) }}
{{- end }}

{{- define "baton.serverName" -}}
{{ .Values.tls.serverName | default (printf "%s-router.%s.svc" (include "baton.name" .) .Release.Namespace) }}
{{- end }}

{{/* A process's YAML: what the chart needs, under what the values add. It takes (list $ component). */}}
{{- define "baton.config" -}}
{{- $ := first . }}
{{- $name := include "baton.name" $ }}
{{- $config := dict "port" 8000 "drain_timeout_sec" $.Values.drainTimeoutSeconds }}
{{- if eq (last .) "router" }}
  {{- $_ := set $config "hostname" "0.0.0.0" }}
  {{- range list "context" "generation" }}
    {{- $_ := set $config (printf "%s_servers" .) (dict "kubernetes" (dict "service" (printf "%s-%s" $name .) "port" "http")) }}
  {{- end }}
{{- else }}
  {{- $config = merge $config (dict "host" "0.0.0.0" "server_role" (last .)) }}
{{- end }}
{{- if $.Values.tls.secretName }}
  {{- $_ := set $config "tls" (dict "cert_file" "/tls/tls.crt" "key_file" "/tls/tls.key" "ca_file" "/tls/ca.crt" "server_name" (include "baton.serverName" $)) }}
{{- end }}
{{- mergeOverwrite $config (deepCopy (index $.Values (last .)).config) | toYaml }}
{{- end }}
