{{- $name := include "baton.name" . }}
{{- $scheme := ternary "HTTP" "HTTPS" (empty .Values.tls.secretName) }}
{{- $claim := .Values.modelCache.existingClaim | default (ternary "" (printf "%s-models" $name) (empty .Values.modelCache.size)) }}
{{- range $component := list "router" "context" "generation" }}
{{- $values := index $.Values $component }}
{{- $isRouter := eq $component "router" }}
---
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "baton.metadata" (list $ $component) | nindent 2 }}
spec:
  {{- if not $values.autoscaling.enabled }}
  replicas: {{ $values.replicas }}
  {{- end }}
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  progressDeadlineSeconds: 3600 # a new worker may have a model to download
  selector:
    matchLabels:
      {{- include "baton.labels" (list $ $component) | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "baton.labels" (list $ $component) | nindent 8 }}
      annotations:
        checksum/config: {{ include "baton.config" (list $ $component) | sha256sum | quote }}
        {{- if $isRouter }}
        checksum/keys: {{ toJson $.Values.secrets.apiKeys | sha256sum | trunc 8 | quote }}
        {{- end }}
    spec:
      {{- if $isRouter }}
      serviceAccountName: {{ $name }}-router
      {{- end }}
      automountServiceAccountToken: {{ $isRouter }}
      enableServiceLinks: false
      terminationGracePeriodSeconds: {{ add $.Values.drainTimeoutSeconds 15 }}
      imagePullSecrets: {{ toJson $.Values.image.pullSecrets }}
      nodeSelector: {{ toJson $values.nodeSelector }}
      tolerations: {{ toJson $values.tolerations }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "baton.labels" (list $ $component) | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 65532
        runAsGroup: 65532
        fsGroup: 65532
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: {{ $component }}
          image: {{ printf "%s:%s" $.Values.image.repository (toString $.Values.image.tag) | quote }}
          imagePullPolicy: {{ $.Values.image.pullPolicy }}
          args:
            {{- if $isRouter }}
            - disaggregated
            - --request_timeout={{ int $values.requestTimeoutSeconds }}
            {{- else }}
            - serve
            - {{ required "model is missing: give a Hugging Face name, or a folder under /cache" $.Values.model | quote }}
            {{- end }}
            - --config=/config/baton.yaml
            - --log_format=json
          env:
            - name: BATON_INTERNAL_REQUEST_AUTH_KEY
              valueFrom:
                secretKeyRef: {name: {{ include "baton.secret" $ }}, key: internal-key}
            - name: HF_TOKEN
              valueFrom:
                secretKeyRef: {name: {{ include "baton.secret" $ }}, key: hf-token, optional: true}
            {{- if $isRouter }}
            - name: CLIENT_KEYS
              valueFrom:
                secretKeyRef: {name: {{ include "baton.secret" $ }}, key: api-keys}
            - name: METRICS_KEY
              valueFrom:
                secretKeyRef: {name: {{ include "baton.secret" $ }}, key: metrics-key}
            - name: BATON_API_KEYS
              value: $(CLIENT_KEYS),$(METRICS_KEY)
            {{- end }}
          ports:
            - {name: http, containerPort: 8000}
          # Liveness holds while a worker loads or drains, and while a router lacks workers.
          livenessProbe:
            httpGet: {path: {{ ternary "/version" "/health/live" $isRouter }}, port: http, scheme: {{ $scheme }}}
            periodSeconds: 10
            timeoutSeconds: 5
          readinessProbe:
            httpGet: {path: /health, port: http, scheme: {{ $scheme }}}
            periodSeconds: 2
            timeoutSeconds: 2
          {{- if $isRouter }}
          lifecycle:
            preStop: # lets the Service stop sending requests before the router refuses them
              exec: {command: [sleep, "5"]}
          {{- end }}
          resources: {{ toJson $values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /config, readOnly: true}
            - {name: cache, mountPath: /cache}
            - {name: tmp, mountPath: /tmp}
            - {name: shm, mountPath: /dev/shm}
            {{- if $.Values.tls.secretName }}
            - {name: tls, mountPath: /tls, readOnly: true}
            {{- end }}
      volumes:
        - name: config
          configMap: {name: {{ $name }}-{{ $component }}}
        - name: cache
          {{- if and $claim (not $isRouter) }}
          persistentVolumeClaim: {claimName: {{ $claim }}}
          {{- else }}
          emptyDir: {}
          {{- end }}
        - name: tmp
          emptyDir: {}
        - name: shm
          emptyDir: {medium: Memory}
        {{- with $.Values.tls.secretName }}
        - name: tls
          secret: {secretName: {{ . }}, defaultMode: 288} # 0440
        {{- end }}
{{- end }}
