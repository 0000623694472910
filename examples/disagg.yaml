# yaml-language-server: $schema=../schema/disagg.schema.json
#
# A router in front of two workers. This starts all three:
#
#   baton up -c examples/disagg.yaml
#
# Or start them yourself, in any order. The router then applies no worker options.
#
#   baton serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8001 --server_role context
#   baton serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8002 --server_role generation
#   baton disaggregated -c examples/disagg.yaml
model: HuggingFaceTB/SmolLM2-135M-Instruct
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
