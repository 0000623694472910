{{- if .Values.networkPolicy.enabled }}
{{- range list "router" "context" "generation" }}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "baton.metadata" (list $ .) | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "baton.labels" (list $ .) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    {{- if eq . "router" }}
    - ports: [{port: http}]
      {{- with $.Values.networkPolicy.clients }}
      from: {{ toJson . }}
      {{- end }}
    {{- else }}
    - ports: [{port: http}]
      from:
        - podSelector:
            matchLabels:
              {{- include "baton.labels" (list $ "router") | nindent 14 }}
    - from: # KV transfers, on the ports that their transport picks
        - podSelector:
            matchLabels:
              {{- include "baton.selector" $ | nindent 14 }}
            matchExpressions:
              - {key: app.kubernetes.io/component, operator: In, values: [context, generation]}
    {{- end }}
    {{- with $.Values.networkPolicy.monitoring }}
    - ports: [{port: http}]
      from: {{ toJson . }}
    {{- end }}
{{- end }}
{{- end }}
