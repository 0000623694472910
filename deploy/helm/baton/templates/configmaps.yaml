{{- range list "router" "context" "generation" }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "baton.metadata" (list $ .) | nindent 2 }}
data:
  baton.yaml: |
    {{- include "baton.config" (list $ .) | nindent 4 }}
{{- end }}
