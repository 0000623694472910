# yaml-language-server: $schema=../schema/disagg.schema.json
#
# Two workers of each role, on free ports, chosen by what they have cached. A
# generation worker that lacks at most 64 tokens of a prompt computes them itself.
#
#   baton up -c examples/conditional.yaml
model: HuggingFaceTB/SmolLM2-135M-Instruct
port: 8000
conditional_disagg_config:
  max_local_prefill_length: 64
router:
  type: least_work
context_servers:
  num_instances: 2
  max_num_tokens: 2048
generation_servers:
  num_instances: 2
  max_batch_size: 64
