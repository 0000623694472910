package config

import "reflect"

// foreignKeysOf holds TensorRT-LLM's other keys, by the mapping that they stand in.
var foreignKeysOf = map[reflect.Type]foreignKeys{
	workerType:                     foreignWorkerKeys,
	reflect.TypeFor[KVCache]():     foreignKVCacheKeys,
	reflect.TypeFor[Transceiver](): foreignTransceiverKeys,
	disaggType:                     foreignDisaggKeys,
	reflect.TypeFor[Router]():      foreignRouterKeys,
}

var foreignWorkerKeys = union(
	noEffect("Baton has no GPU graphs, compiler or tuner", `
		cuda_graph_config torch_compile_config enable_autotuner disable_overlap_scheduler enable_min_latency
		use_cuda_graph pytorch_backend_config build_config extended_runtime_perf_knob_config`),
	noEffect("Baton runs its own CPU kernels", `
		backend attn_backend sampler_type enable_trtllm_sampler sampler_force_async_worker disable_flashinfer_sampling
		nvfp4_gemm_config force_dynamic_quantization use_cute_dsl_blockscaling_mm use_cute_dsl_blockscaling_bmm`),
	noEffect("it concerns several GPUs", `
		gpus_per_node allreduce_strategy moe_config moe_expert_parallel_size moe_tensor_parallel_size
		moe_cluster_parallel_size attention_dp_config enable_lm_head_tp_in_adp cp_config dwdp_config enable_locality_domains`),
	noEffect("Baton runs no Python", `
		trust_remote_code num_postprocess_workers postprocess_tokenizer_dir num_serve_frontends
		garbage_collection_gen0_threshold orchestrator_type ray_* checkpoint_format sleep_config
		num_input_processor_workers num_media_load_workers`),
	noEffect("Baton sends no usage reports", "telemetry telemetry_config"),
	noEffect("it concerns GPU profiling", "enable_layerwise_nvtx_marker layer_wise_benchmarks_config enable_energy_metrics"),
	noEffect("max_seq_len is what bounds a prompt", "max_input_len"),

	notBuilt("tensor parallelism", "tensor_parallel_size", "1"),
	notBuilt("pipeline parallelism", "pipeline_parallel_size", "1"),
	notBuilt("pipeline parallelism", "pp_partition"),
	notBuilt("context parallelism", "context_parallel_size", "1"),
	notBuilt("attention data parallelism", "enable_attention_dp", "false"),
	notBuilt("beam search", "max_beam_width", "1"),
	notBuilt("speculative decoding", "speculative_config"),
	notBuilt("guided decoding", "guided_decoding_backend"),
	notBuilt("parsing of reasoning and tool calls", "reasoning_parser tool_parser"),
	notBuilt("taking a chat template from a request", "allow_request_chat_template", "false"),
	notBuilt("streaming in larger chunks", "stream_interval", "1"),
	notBuilt("waiting for a fuller batch", "batch_wait_timeout_ms batch_wait_timeout_iters batch_wait_max_tokens_ratio", "0"),
	notBuilt("per-request performance data", "return_perf_metrics", "false"),
	notBuilt("per-request performance data", "perf_metrics_max_requests", "0"),
	notBuilt("per-iteration reporting", "enable_iter_perf_stats enable_iter_req_stats print_iter_log", "false"),
	notBuilt("per-iteration reporting", "max_stats_len", "1000"),
	notBuilt("per-iteration reporting", "iter_stats_max_iterations request_stats_max_iterations"),
	notBuilt("configuring of metrics", "prometheus_metrics_config"),
	notBuilt("tracing", "otlp_traces_endpoint"),
	notBuilt("service discovery", "disagg_cluster disagg_cluster_uri metadata_server_config_file"),
	notBuilt("signing of internal requests", "internal_request_auth_key"),
	notBuilt("setting of environment variables", "env_overrides"),
	notBuilt("LoRA", "enable_lora", "false"),
	notBuilt("LoRA", "lora_config peft_cache_config"),
	notBuilt("quantization", "quant_config kv_cache_compression_config"),
	notBuilt("overriding of the model's own settings", "model_kwargs generation_config"),
	notBuilt("sparse attention", "sparse_attention_config"),
	notBuilt("an external KV store", "kv_connector_config"),
	notBuilt("work on images and video", "mm_encoder_only enable_visual_gen", "false"),
	notBuilt("work on images and video", "media_io_kwargs video_pruning_rate visual_gen_args"),
	notBuilt("loading of custom code", "custom_tokenizer custom_module_dirs middleware post_processor_hook"),
	notBuilt("gRPC", "grpc openengine_enable_load_metrics", "false"),
	notBuilt("gRPC", "grpc_protocol"),
	notBuilt("sleep mode", "enable_sleep_mode", "false"),
	notBuilt("reserving capacity for agents", "agent_percentage agent_types", "0"),
	notBuilt("writing the bound address to a file", "report_addr"),
	notBuilt("setting any key from the command line", "set"),
	section("scheduler_config",
		noEffect("Baton has one scheduler", "dynamic_batch_config use_python_scheduler"),
		notBuilt("a choice of capacity policy", "capacity_scheduler_policy", "MAX_UTILIZATION"),
		notBuilt("a choice of chunking policy", "context_chunking_policy", "FIRST_COME_FIRST_SERVED"),
		notBuilt("scheduling by priority", "waiting_queue_policy", "fcfs"),
	),
)

var foreignKVCacheKeys = union(
	noEffect("it tunes TensorRT-LLM's GPU cache manager", `
		use_uvm sink_token_length cross_kv_cache_fraction attention_dp_events_gather_period_ms use_kv_cache_manager_v2
		max_util_for_resume pool_ratio avg_seq_len enable_kv_pool_rebalance kv_pool_rebalance_* mamba_*`),
	noEffect("only whole blocks are reused", "enable_partial_reuse copy_on_partial_reuse"),
	notBuilt("a second cache tier", "host_cache_size", "0"),
	notBuilt("a second cache tier", "secondary_offload_min_priority"),
	notBuilt("publishing of KV events", "event_buffer_max_size", "0"),
	notBuilt("publishing of KV events", "kv_cache_event_hash_algo", "auto"),
	notBuilt("an attention window", "max_attention_window"),
	notBuilt("a KV type other than bfloat16", "dtype", "auto", "bfloat16"),
)

var foreignTransceiverKeys = union(
	noEffect("Baton has one transceiver, which needs no staging buffer", `
		transceiver_runtime kv_cache_bounce_size_mb agent_bounce_* max_tokens_in_buffer`),
	noEffect("Baton does not poll transfers", "kv_transfer_sender_future_timeout_ms kv_transfer_poll_interval_ms"),
	notBuilt("pipelined transfer", "enable_pipelined_transfer", "false"),
)

var foreignDisaggKeys = union(
	noEffect("Baton sends no usage reports", "telemetry"),
	noEffect("request counts are at /prometheus/metrics", "metrics_log_interval"),
	noEffect("one router process uses every core", "num_workers disagg_coordinator_url"),
	noEffect("Baton's request ids need no node number", "node_id"),
	noEffect("it tunes TensorRT-LLM's own router", `
		gen_strip_message_history gen_tokids_ctxbytes server_keep_alive_timeout bounded_replay_on_generation
		subagent_affinity_scope conversation_affinity_header_for_subagents`),
	notBuilt("a choice of the number of retries", "max_retries", "1"),
	notBuilt("the generation-first flow", "schedule_style", "context_first"),
	notBuilt("conditional disaggregation", "conditional_disagg_config"),
	notBuilt("service discovery", "disagg_cluster metadata_server_config_file"),
	notBuilt("tracing", "otlp_config"),
	notBuilt("per-request performance data", "return_perf_metrics", "false"),
	notBuilt("per-request performance data", "perf_metrics_max_requests", "0"),
	notBuilt("per-request performance data", "perf_metrics_output_dir"),
	notBuilt("taking a chat template from a request", "allow_request_chat_template", "false"),
	notBuilt("signing of internal requests", "internal_request_auth_key"),
	notBuilt("writing the bound address to a file", "report_addr"),
)

var foreignRouterKeys = noEffect("round_robin takes no options", `
	use_tokens tokens_per_block max_batch_size max_num_tokens custom_tokenizer tokenizer_dir model_path use_harmony
	track_routed_blocks load_weight load_cap match_threshold use_token_ids hash_skip_count max_sessions`)

// synonyms are other names for worker options. They yield to the key that they stand for.
var synonyms = map[string]string{
	"free_gpu_memory_fraction":          "kv_cache_config.free_gpu_memory_fraction",
	"kv_cache_free_gpu_memory_fraction": "kv_cache_config.free_gpu_memory_fraction",
	"kv_cache_dtype":                    "kv_cache_config.dtype",
	"hf_revision":                       "revision",
}
