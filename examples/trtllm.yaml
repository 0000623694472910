# yaml-language-server: $schema=../schema/disagg.schema.json
#
# A router in front of TensorRT-LLM. docs/trtllm.md has the workers' flags.
#
#   baton disaggregated -c examples/trtllm.yaml   # needs those workers
#
# For an aggregated pool, put "num_instances: 0" in place of the context workers' urls.
dialect: trtllm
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
