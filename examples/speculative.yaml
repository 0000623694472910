# yaml-language-server: $schema=../schema/worker.schema.json
#
# Guesses up to four tokens a step from the request's own text. The answers stay the same.
#
#   baton up HuggingFaceTB/SmolLM2-135M-Instruct --config examples/speculative.yaml
speculative_config:
  decoding_type: NGram
  max_draft_len: 4
  is_public_pool: false
