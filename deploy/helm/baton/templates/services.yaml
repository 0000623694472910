{{- range list "router" "context" "generation" }}
---
apiVersion: v1
kind: Service
metadata:
  {{- include "baton.metadata" (list $ .) | nindent 2 }}
spec:
  {{- if eq . "router" }}
  type: {{ $.Values.service.type }}
  {{- else }}
  clusterIP: None # the routers call each worker by its own address
  {{- end }}
  selector:
    {{- include "baton.labels" (list $ .) | nindent 4 }}
  ports:
    - {name: http, port: {{ ternary $.Values.service.port 8000 (eq . "router") }}, targetPort: http}
{{- end }}
