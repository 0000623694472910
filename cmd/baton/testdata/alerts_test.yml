# For "promtool test rules": a cluster in which everything is wrong.
rule_files: [../../../deploy/alerts.yml]
tests:
  - interval: 1m
    input_series:
      - {series: 'up{job="baton",instance="a"}', values: 0x20}
      - {series: 'baton_router_worker_up{worker="a"}', values: 0x20}
      - {series: 'total_requests_total{job="baton"}', values: 0+100x20}
      - {series: 'internal_errors_total{job="baton"}', values: 0+2x20}
      - {series: 'baton_router_ttft_seconds_bucket{le="10"}', values: 0+90x20}
      - {series: 'baton_router_ttft_seconds_bucket{le="20"}', values: 0+100x20}
      - {series: 'baton_router_ttft_seconds_bucket{le="+Inf"}', values: 0+100x20}
      - {series: 'baton_kv_recomputed_total{instance="b"}', values: 0+1x20}
      - {series: 'baton_kv_holds_expired_total{instance="b"}', values: 0+1x20}
      - {series: 'trtllm_kv_cache_utilization{instance="b"}', values: 0.99+0x20}
      - {series: 'baton_steps_total{instance="b"}', values: 7+0x20}
      - {series: 'trtllm_num_requests_running{instance="b",model_name="m"}', values: 2+0x20}
      - {series: 'baton_router_workers{role="generation"}', values: 0x20}
      - {series: 'baton_router_refused_total{reason="queue_full"}', values: 0+10x20}
      - {series: 'baton_router_failovers_total{cause="died"}', values: 0+1x20}
      - {series: 'baton_router_abandoned_total{reason="deaths"}', values: 0+1x20}
      - {series: 'baton_discovery_errors_total{instance="b"}', values: 0+9x20}
    promql_expr_test:
      - expr: count by (alertname) (ALERTS{alertstate="firing"})
        eval_time: 15m
        exp_samples:
          - {labels: '{alertname="BatonProcessDown"}', value: 1}
          - {labels: '{alertname="BatonWorkerUnreachable"}', value: 1}
          - {labels: '{alertname="BatonRequestsFailing"}', value: 1}
          - {labels: '{alertname="BatonSlowFirstToken"}', value: 1}
          - {labels: '{alertname="BatonHandOversFailing"}', value: 1}
          - {labels: '{alertname="BatonHoldsExpiring"}', value: 1}
          - {labels: '{alertname="BatonKVCacheFull"}', value: 1}
          - {labels: '{alertname="BatonWorkerStalled"}', value: 1}
          - {labels: '{alertname="BatonNoGenerationWorker"}', value: 1}
          - {labels: '{alertname="BatonRequestsRefused"}', value: 1}
          - {labels: '{alertname="BatonFailingOver"}', value: 1}
          - {labels: '{alertname="BatonRequestsAbandoned"}', value: 1}
          - {labels: '{alertname="BatonDiscoveryFailing"}', value: 1}
