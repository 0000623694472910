# yaml-language-server: $schema=../schema/disagg.schema.json
#
# A router that lists no workers: they register with it, and may come and go.
#
#   baton disaggregated -c examples/cluster.yaml
#   baton serve HuggingFaceTB/SmolLM2-135M-Instruct --port 0 --server_role context --disagg_cluster_uri http://localhost:8000
#   baton serve HuggingFaceTB/SmolLM2-135M-Instruct --port 0 --server_role generation --disagg_cluster_uri http://localhost:8000
#
# For etcd, give all three the cluster_uri etcd://localhost:2379.
hostname: localhost
port: 8000
disagg_cluster:
  cluster_uri: http://localhost:8000
  minimal_instances:
    context_servers: 1
    generation_servers: 1
