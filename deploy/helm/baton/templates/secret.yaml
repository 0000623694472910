{{- if not .Values.secrets.existingSecret }}
{{- $kept := (lookup "v1" "Secret" .Release.Namespace (include "baton.secret" .)).data | default dict }}
apiVersion: v1
kind: Secret
metadata:
  {{- include "baton.metadata" (list . "keys") | nindent 2 }}
data:
  api-keys: {{ join "," .Values.secrets.apiKeys | b64enc | default (get $kept "api-keys") | default (randAlphaNum 40 | b64enc) | quote }}
  {{- range list "internal-key" "metrics-key" }}
  {{ . }}: {{ get $kept . | default (randAlphaNum 40 | b64enc) | quote }}
  {{- end }}
  {{- with .Values.secrets.hfToken }}
  hf-token: {{ b64enc . | quote }}
  {{- end }}
{{- end }}
