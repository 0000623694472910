# A Hugging Face name, or a folder under /cache.
model: HuggingFaceTB/SmolLM2-135M-Instruct

# Build the image with deploy/Dockerfile, and push it where your nodes can pull it.
image:
  repository: baton
  tag: latest
  pullPolicy: IfNotPresent
  pullSecrets: []

# How long a pod may go on after SIGTERM to finish its streams. The grace period follows from it.
drainTimeoutSeconds: 120

# In each of the three, config is YAML for that process: the router's file, or a worker's options.
# Autoscaling needs an adapter that gives Prometheus's series to Kubernetes.
router:
  replicas: 2
  config: {}
  requestTimeoutSeconds: 600
  resources:
    requests: {cpu: 500m, memory: 256Mi}
  nodeSelector: {}
  tolerations: []
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 8
    metricType: Pods
    metric: baton_router_active_requests
    averageValue: "500"

context:
  replicas: 2
  config: {}
  # A worker sizes its threads and its KV cache by these limits.
  resources:
    limits: {cpu: "4", memory: 8Gi}
  nodeSelector: {}
  tolerations: []
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 8
    # The routers' queue, divided by the number of context workers.
    metricType: External
    metric: baton_router_queued_requests
    averageValue: "4"

generation:
  replicas: 2
  config: {}
  resources:
    limits: {cpu: "4", memory: 8Gi}
  nodeSelector: {}
  tolerations: []
  autoscaling:
    enabled: false
    minReplicas: 2
    maxReplicas: 8
    metricType: Pods
    metric: trtllm_num_requests_waiting
    averageValue: "2"

service:
  type: ClusterIP
  port: 8000

# Where workers keep the model. With neither a claim nor a size, each pod downloads its own copy.
modelCache:
  existingClaim: ""
  size: ""
  storageClass: ""
  accessMode: ReadWriteMany

secrets:
  # A Secret with api-keys (joined by commas), internal-key, metrics-key and, optionally, hf-token.
  # Without one, the chart makes a Secret, draws the keys that are not given, and keeps them on upgrades.
  existingSecret: ""
  apiKeys: []
  hfToken: ""

tls:
  # A Secret with tls.crt, tls.key and ca.crt, as cert-manager writes it. Empty means no TLS.
  secretName: ""
  # A name in that certificate. Pods call each other by address, and check this name instead.
  # The default is RELEASE-router.NAMESPACE.svc.
  serverName: ""

networkPolicy:
  enabled: true
  # Who may call the routers, as the peers of a NetworkPolicy. Empty means anyone.
  clients: []
  # Who may scrape routers and workers.
  monitoring:
    - namespaceSelector:
        matchLabels: {kubernetes.io/metadata.name: monitoring}

disruptionBudget:
  maxUnavailable: 1

# Needs the Prometheus Operator.
serviceMonitor:
  enabled: false
  interval: 15s
  labels: {}
