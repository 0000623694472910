{{- if .Values.serviceMonitor.enabled }}
{{- range list "router" "context" "generation" }}
---
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "baton.metadata" (list $ .) | nindent 2 }}
    {{- with $.Values.serviceMonitor.labels }}
    {{- toYaml . | nindent 4 }}
    {{- end }}
spec:
  jobLabel: app.kubernetes.io/name # the alerts and the dashboard want the job baton
  selector:
    matchLabels:
      {{- include "baton.labels" (list $ .) | nindent 6 }}
  endpoints:
    - port: http
      path: /prometheus/metrics
      interval: {{ $.Values.serviceMonitor.interval }}
      honorLabels: true # the router's series about a worker have that worker's role
      relabelings:
        - {action: replace, targetLabel: role, replacement: {{ . }}}
      {{- if eq . "router" }}
      authorization:
        credentials: {name: {{ include "baton.secret" $ }}, key: metrics-key}
      {{- end }}
      {{- with $.Values.tls.secretName }}
      scheme: https
      tlsConfig:
        serverName: {{ include "baton.serverName" $ }}
        ca:
          secret: {name: {{ . }}, key: ca.crt}
      {{- end }}
{{- end }}
{{- end }}
