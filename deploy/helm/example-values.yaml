# Values of the Helm chart for a service with TLS, a shared model cache, monitoring and autoscaling.
# It needs the Secret baton-tls, the Prometheus Operator and a metrics adapter.
#
#   helm install llm deploy/helm/baton --values deploy/helm/example-values.yaml
model: HuggingFaceTB/SmolLM2-135M-Instruct
modelCache:
  size: 20Gi
tls:
  secretName: baton-tls
serviceMonitor:
  enabled: true
router:
  config:
    context_servers:
      router: {type: least_work}
context:
  config:
    max_num_tokens: 2048
  autoscaling:
    enabled: true
generation:
  config:
    max_batch_size: 64
  autoscaling:
    enabled: true
