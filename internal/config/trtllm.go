package config

import "reflect"

// foreignKeysOf holds TensorRT-LLM's other keys, by the mapping that they stand in.
var foreignKeysOf = map[reflect.Type]foreignKeys{
	workerType:                     foreignWorkerKeys,
	reflect.TypeFor[KVCache]():     foreignKVCacheKeys,
	reflect.TypeFor[Transceiver](): foreignTransceiverKeys,
	reflect.TypeFor[Scheduler]():   noEffect("Baton has one scheduler", "dynamic_batch_config use_python_scheduler"),
	reflect.TypeFor[Speculative](): foreignSpeculativeKeys,
	disaggType:                     foreignDisaggKeys,
	reflect.TypeFor[Cluster]():     signedRecords,
	metadataType:                   signedRecords,
	routerType:                     foreignRouterKeys,
}

// differences holds the keys that mean something else here, in the same way.
var differences = map[reflect.Type]map[string]difference{
	reflect.TypeFor[KVCache](): {
		"free_gpu_memory_fraction": {text: "a share of the host's free memory, not a GPU's; baton up divides it by the number of workers"},
		"max_gpu_total_bytes":      {text: "bytes of the host's memory, not a GPU's"},
	},
	reflect.TypeFor[Transceiver](): {
		"backend":                {only: BackendDefault, text: "DEFAULT is shared memory or TCP, not NIXL"},
		"kv_transfer_timeout_ms": {only: "null", text: "null is the default of 60000, since every transfer has a deadline"},
	},
}

var signedRecords = notBuilt("signing of records", "record_auth_key")

var foreignWorkerKeys = union(
	noEffect("Baton has no GPU graphs, compiler or tuner", `
		cuda_graph_config torch_compile_config enable_autotuner disable_overlap_scheduler enable_min_latency
		use_cuda_graph pytorch_backend_config build_config extended_runtime_perf_knob_config
		enable_build_cache fast_build workspace enable_tqdm`),
	noEffect("Baton runs its own CPU kernels", `
		backend attn_backend sampler_type enable_trtllm_sampler sampler_force_async_worker disable_flashinfer_sampling
		nvfp4_gemm_config force_dynamic_quantization use_cute_dsl_blockscaling_mm use_cute_dsl_blockscaling_bmm`),
	noEffect("it concerns several GPUs", `
		gpus_per_node allreduce_strategy moe_config
		moe_cluster_parallel_size attention_dp_config enable_lm_head_tp_in_adp cp_config dwdp_config enable_locality_domains
		embedding_parallel_mode`),
	noEffect("Baton runs no Python", `
		trust_remote_code num_postprocess_workers postprocess_tokenizer_dir num_serve_frontends
		garbage_collection_gen0_threshold orchestrator_type ray_* checkpoint_format sleep_config
		num_input_processor_workers num_media_load_workers tokenizer_mode`),
	noEffect("Baton sends no usage reports", "telemetry telemetry_config"),
	noEffect("it concerns GPU profiling", "enable_layerwise_nvtx_marker layer_wise_benchmarks_config enable_energy_metrics"),
	noEffect("scheduler_config says how batches are made", "batching_type"),
	noEffect("max_seq_len is what bounds a prompt", "max_input_len"),
	noEffect("structured output is always on, with Baton's own grammar engine", "guided_decoding_backend"),

	notBuilt("context parallelism", "context_parallel_size", "1"),
	notBuilt("beam search", "max_beam_width", "1"),
	notBuilt("the TensorRT backend's form of speculative_config", "decoding_config"),
	notBuilt("waiting for a fuller batch", "batch_wait_timeout_ms batch_wait_timeout_iters batch_wait_max_tokens_ratio", "0"),
	notBuilt("LoRA", "enable_lora", "false"),
	notBuilt("LoRA", "lora_config peft_cache_config"),
	notBuilt("TensorRT-LLM's own quantization", "quant_config calib_config kv_cache_compression_config"),
	notBuilt("overriding of the model's own settings", "model_kwargs generation_config"),
	notBuilt("a revision of the tokenizer's own", "tokenizer_revision"),
	notBuilt("returning of logits", "gather_generation_logits", "false"),
	notBuilt("sparse attention", "sparse_attention_config"),
	notBuilt("an external KV store", "kv_connector_config"),
	notBuilt("work on images and video", "mm_encoder_only enable_visual_gen", "false"),
	notBuilt("work on images and video", "media_io_kwargs video_pruning_rate visual_gen_args"),
	notBuilt("loading of custom code", "custom_tokenizer custom_module_dirs middleware post_processor_hook"),
	notBuilt("gRPC", "grpc openengine_enable_load_metrics", "false"),
	notBuilt("gRPC", "grpc_protocol"),
	notBuilt("sleep mode", "enable_sleep_mode", "false"),
	notBuilt("reserving capacity for agents", "agent_percentage", "0"),
	notBuilt("reserving capacity for agents", "agent_types"),
)

var foreignKVCacheKeys = union(
	noEffect("it tunes TensorRT-LLM's GPU cache manager", `
		use_uvm sink_token_length cross_kv_cache_fraction attention_dp_events_gather_period_ms use_kv_cache_manager_v2
		max_util_for_resume pool_ratio avg_seq_len enable_kv_pool_rebalance kv_pool_rebalance_* mamba_*`),
	noEffect("on a CPU the pool is host memory already, so max_tokens or free_gpu_memory_fraction is the way to cache more",
		"host_cache_size secondary_offload_min_priority onboard_blocks"),
)

var foreignTransceiverKeys = union(
	noEffect("Baton has one transceiver, whose buffers max_tokens_in_buffer bounds", "transceiver_runtime kv_cache_bounce_size_mb agent_bounce_*"),
	noEffect("Baton does not poll transfers", "kv_transfer_sender_future_timeout_ms kv_transfer_poll_interval_ms"),
	noEffect("KV always moves during prefill if the generation worker has asked by then", "enable_pipelined_transfer"),
)

var foreignDisaggKeys = union(
	noEffect("Baton sends no usage reports", "telemetry"),
	noEffect("request counts are at /prometheus/metrics", "metrics_log_interval"),
	noEffect("one router process uses every core", "num_workers disagg_coordinator_url"),
	noEffect("it tunes TensorRT-LLM's own router", `
		gen_strip_message_history server_keep_alive_timeout bounded_replay_on_generation
		subagent_affinity_scope conversation_affinity_header_for_subagents`),
)

var foreignRouterKeys = union(
	noEffect("the router tokenizes only to choose a worker, and runs no Python", "custom_tokenizer use_harmony"),
	noEffect("no policy reads it", "max_num_tokens"),
)

// The tables of environment variables leave out those that set a field.
var (
	foreignSharedVariables = noEffect("Baton runs no Python", "PROMETHEUS_MULTIPROC_DIR")

	foreignWorkerVariables = union(
		foreignSharedVariables,
		noEffect("it concerns GPUs and their transports", `
			CUDA_VISIBLE_DEVICES NCCL_* TRTLLM_NIXL_KVCACHE_BACKEND TRTLLM_TRY_ZCOPY_FOR_KVCACHE_TRANSFER
			TRTLLM_KVCACHE_TRANSFER_BUFFER_SIZE TRTLLM_KVCACHE_TRANSFER_USE_ASYNC_BUFFER`),
		noEffect("transfers always run side by side, and beside decoding", `
			TRTLLM_DISABLE_KV_CACHE_TRANSFER_OVERLAP TRTLLM_PARALLEL_CACHE_SEND TRTLLM_REQUEST_KV_CACHE_CONCURRENT
			TRTLLM_ENABLE_KVCACHE_RECEIVE_PARALLEL TRTLLM_KVCACHE_SEND_MAX_CONCURRENCY_NUM`),
		noEffect("Baton keeps no responses", "TRTLLM_RESPONSES_API_DISABLE_STORE"),
		noEffect("chat_template replaces harmony's rendering, and tool_parser and reasoning_parser its parsing", "DISABLE_HARMONY_ADAPTER"),
		notBuilt("waiting for a fuller batch", "TLLM_BENCHMARK_REQ_QUEUES_SIZE", "0"),
	)

	foreignRouterVariables = union(
		foreignSharedVariables,
		noEffect("Baton runs no Python", "TRTLLM_DISAGG_SERVER_DISABLE_GC"),
		noEffect("one router process uses every core", "TRTLLM_DISAGG_WORKER_PROCESS_ID"),
	)
)

// synonyms are other names for worker options. They yield to the key that they stand for.
var synonyms = map[string]string{
	"free_gpu_memory_fraction":          "kv_cache_config.free_gpu_memory_fraction",
	"kv_cache_free_gpu_memory_fraction": "kv_cache_config.free_gpu_memory_fraction",
	"kv_cache_dtype":                    "kv_cache_config.dtype",
	"disagg_cluster_uri":                "disagg_cluster.cluster_uri",
	"hf_revision":                       "revision",
}

// misspellings are wrong names that TensorRT-LLM's own documents have used.
var misspellings = map[string]string{"inactive_interval_sec": "inactive_timeout_sec"}
