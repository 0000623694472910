# yaml-language-server: $schema=../schema/worker.schema.json
#
# Options of one worker, here at or near their defaults. Use it with either of:
#
#   baton up HuggingFaceTB/SmolLM2-135M-Instruct --config examples/worker.yaml
#   baton serve HuggingFaceTB/SmolLM2-135M-Instruct --config examples/worker.yaml
max_batch_size: 64
max_num_tokens: 2048
enable_chunked_prefill: true
kv_cache_config:
  free_gpu_memory_fraction: 0.25
  tokens_per_block: 32
  enable_block_reuse: true
cache_transceiver_config:
  backend: DEFAULT
  kv_transfer_timeout_ms: 60000
