# A router in front of two workers. Start the three in any order:
#
#   baton serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8001 --server_role context
#   baton serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8002 --server_role generation
#   baton disaggregated -c examples/disagg.yaml
hostname: localhost
port: 8000
context_servers:
  num_instances: 1
  router:
    type: round_robin
  urls:
    - localhost:8001
generation_servers:
  num_instances: 1
  router:
    type: round_robin
  urls:
    - localhost:8002
