# yaml-language-server: $schema=../schema/disagg.schema.json
#
# A router in front of vLLM. docs/vllm.md has the workers' flags.
#
#   baton disaggregated -c examples/vllm.yaml   # needs those workers
#
# For an aggregated pool, delete context_servers.
dialect: vllm
port: 8000
router:
  type: least_work
  tokenizer_dir: Qwen/Qwen3-8B
context_servers:
  urls:
    - localhost:8001
generation_servers:
  urls:
    - localhost:8002
