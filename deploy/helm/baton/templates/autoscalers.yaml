{{- $name := include "baton.name" . }}
{{- range $component := list "router" "context" "generation" }}
{{- with (index $.Values $component).autoscaling }}
{{- if .enabled }}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  {{- include "baton.metadata" (list $ $component) | nindent 2 }}
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: {{ $name }}-{{ $component }}}
  minReplicas: {{ .minReplicas }}
  maxReplicas: {{ .maxReplicas }}
  metrics:
    - type: {{ .metricType }}
      {{ lower .metricType }}:
        metric:
          name: {{ .metric }}
          {{- if eq .metricType "External" }}
          selector:
            matchLabels: {service: {{ $name }}-router}
          {{- end }}
        target: {type: AverageValue, averageValue: {{ .averageValue | quote }}}
  behavior:
    scaleDown: # a worker that goes takes its cache along
      stabilizationWindowSeconds: 600
      policies:
        - {type: Pods, value: 1, periodSeconds: 120}
{{- end }}
{{- end }}
{{- end }}
