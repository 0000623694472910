# Alerts for a Baton cluster. Set the latency limit to what you promise.
groups:
  - name: baton
    rules:
      - alert: BatonProcessDown
        expr: up{job="baton"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The {{ $labels.role }} process at {{ $labels.instance }} cannot be scraped."
      - alert: BatonWorkerUnreachable
        expr: baton_router_worker_up == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The router cannot use the worker at {{ $labels.worker }}."
      - alert: BatonRequestsFailing
        expr: sum(rate(internal_errors_total{job="baton"}[5m])) / sum(rate(total_requests_total{job="baton"}[5m])) > 0.01
        for: 5m
        labels: {severity: critical}
        annotations:
          summary: "Over 1% of requests fail through no fault of the client: read the router's log."
      - alert: BatonSlowFirstToken
        expr: histogram_quantile(0.99, sum by (le) (rate(baton_router_ttft_seconds_bucket[5m]))) > 10
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The 99th percentile of time to first token is over 10 s: baton report names the stage."
      - alert: BatonHandOversFailing
        expr: increase(baton_kv_recomputed_total[10m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} computes prompts again because their KV did not arrive: its log says why."
      - alert: BatonHoldsExpiring
        expr: increase(baton_kv_holds_expired_total[10m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} holds KV that nobody fetches: check the generation workers and kv_transfer_timeout_ms."
      - alert: BatonKVCacheFull
        expr: trtllm_kv_cache_utilization > 0.95
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "The KV cache of {{ $labels.instance }} is full: raise free_gpu_memory_fraction or add a worker."
      - alert: BatonWorkerStalled
        expr: rate(baton_steps_total[5m]) == 0 and on (instance) min_over_time(trtllm_num_requests_running[5m]) > 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "{{ $labels.instance }} has running requests, and has finished no step in five minutes."
      - alert: BatonNoGenerationWorker
        expr: baton_router_workers{role="generation"} == 0
        for: 1m
        labels: {severity: critical}
        annotations:
          summary: "The router at {{ $labels.instance }} has no generation worker."
      - alert: BatonRequestsRefused
        expr: sum(rate(baton_router_refused_total[5m])) / sum(rate(total_requests_total{job="baton"}[5m])) > 0.05
        for: 10m
        labels: {severity: warning}
        annotations:
          summary: "Over 5% of requests are turned away: add workers."
      - alert: BatonFailingOver
        expr: increase(baton_router_failovers_total{cause="died"}[10m]) > 0
        for: 12m
        labels: {severity: warning}
        annotations:
          summary: "Workers behind {{ $labels.instance }} keep dying. Their requests go on elsewhere, more slowly."
      - alert: BatonRequestsAbandoned
        expr: increase(baton_router_abandoned_total[10m]) > 0
        labels: {severity: critical}
        annotations:
          summary: "The router at {{ $labels.instance }} gave up requests ({{ $labels.reason }}): read its log."
      - alert: BatonDiscoveryFailing
        expr: rate(baton_discovery_errors_total[2m]) > 0
        for: 5m
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.instance }} cannot use the discovery store, so new workers go unnoticed."
