# Scrapes the cluster of examples/disagg.yaml:  prometheus --config.file deploy/prometheus.yml
# The dashboard and the alerts tell processes apart by the job, baton, and the label role.
global:
  scrape_interval: 15s
  evaluation_interval: 15s

rule_files:
  - alerts.yml

scrape_configs:
  - job_name: baton
    metrics_path: /prometheus/metrics
    honor_labels: true # the router's series about a worker have that worker's role
    # With api_keys, add:  authorization: {credentials_file: FILE}
    static_configs:
      - targets: ["localhost:8000"]
        labels: {role: router}
      - targets: ["localhost:8001"]
        labels: {role: context}
      - targets: ["localhost:8002"]
        labels: {role: generation}
