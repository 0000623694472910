package main

import (
	"context"
	"log/slog"
	"os"
	"slices"

	"github.com/spf13/cobra"

	"baton/internal/config"
)

// workerOptions are the flags of both serve and up.
var workerOptions = slices.Concat(
	[]option{
		{flag: "revision", kind: "REF", help: "branch, tag or commit of the model on the hub (default main)"},
		{flag: "tokenizer", kind: "NAME", help: "Hugging Face name or folder of the tokenizer (default the model's)"},
		{flag: "chat_template", kind: "FILE", help: "Jinja chat template, as a file or inline (default the model's)"},
		{flag: "allow_request_chat_template", help: "let a request bring its own chat template"},
		{flag: "tool_parser", kind: "NAME", help: "form of the model's tool calls, such as qwen3, or none (default from the chat template)"},
		{flag: "reasoning_parser", kind: "NAME", help: "form of the model's reasoning, such as deepseek-r1, or none (default from the chat template)"},
		{flag: "served_model_name", kind: "NAME", help: "the model's name in the API (default MODEL, or the base name of a folder or file)"},
		{flag: "max_batch_size", kind: "N", help: "most sequences in one step (default 2048)"},
		{flag: "max_num_tokens", kind: "N", help: "most tokens computed in one step (default 8192)"},
		{flag: "max_seq_len", kind: "N", help: "most tokens of prompt plus output (default the model's limit)"},
		{flag: "enable_chunked_prefill", help: "let a prompt span several steps (default true; turn off with =false)"},
		{
			flag: "free_gpu_memory_fraction", key: "kv_cache_config.free_gpu_memory_fraction", kind: "F",
			help: "share of the free memory that the KV cache may take (default 0.25)",
		},
		{flag: "tensor_parallel_size", kind: "N", help: "ranks that share each layer (default 1; alias --tp_size)"},
		{flag: "pipeline_parallel_size", kind: "N", help: "stages among which the layers are divided (default 1; alias --pp_size)"},
		{flag: "moe_expert_parallel_size", kind: "N", help: "groups of tensor-parallel ranks among which the experts are divided (default 1; alias --ep_size)"},
		{flag: "enable_attention_dp", help: "give each tensor-parallel rank the KV of whole requests"},
		{flag: "disagg_cluster_uri", key: "disagg_cluster.cluster_uri", kind: "URI", help: "store that workers register in: etcd://host:2379, or a router's http://host:8000"},
		{flag: "metadata_server_config_file", kind: "FILE", help: "YAML file of an etcd metadata server, the older kind of store"},
		{flag: "threads", kind: "N", help: "compute threads of each rank (default one for each physical core that it has)"},
		{flag: "cores", kind: "LIST", help: "CPUs to pin the compute threads to, such as 0-3,8"},
		{flag: "kernels", kind: "NAME", help: "one of the kernel sets that baton version lists (default the first)"},
		{flag: "otlp_traces_endpoint", kind: "URL", help: "OpenTelemetry collector that gets the spans, such as grpc://localhost:4317"},
		{flag: "quantization", kind: "TYPE", help: "quantize the weights as they load: q8_0 or q4_0 (default none)"},
		{flag: "kv_cache_dtype", key: "kv_cache_config.dtype", kind: "TYPE", help: "type of the KV cache: bfloat16 or int8 (default bfloat16)"},
		{flag: "weight_cache", key: "weight_cache_config.enable", help: "share packed weights through a cache on disk (default true; turn off with =false)"},
	},
	hidden("VALUE", `
		backend custom_tokenizer max_beam_width context_parallel_size
		moe_cluster_parallel_size gpus_per_node num_postprocess_workers
		custom_module_dirs middleware post_processor_hook generation_config media_io_kwargs video_pruning_rate
		num_serve_frontends num_input_processor_workers num_media_load_workers agent_percentage agent_types
		visual_gen_args grpc_protocol`),
	hidden("", `
		trust_remote_code grpc enable_visual_gen enable_sleep_mode
		enable_locality_domains openengine_enable_load_metrics`),
)

const modelHelp = "MODEL is a Hugging Face name, a folder, a .gguf file, or a GGUF repository and a type, as in owner/model-GGUF:Q4_K_M."

func serveCommand() *cobra.Command {
	var flags serverFlags
	cmd := &cobra.Command{
		Use:     "serve MODEL",
		Short:   "Run one worker",
		Long:    "Run one worker, alone or behind a router. " + modelHelp,
		Example: "  baton serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8001 --server_role context",
		Args:    atMost(1, "one MODEL"),
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, findings, err := flags.loadWorker(args)
			if err != nil {
				return err
			}
			return flags.run(cmd.Context(), findings, func(ctx context.Context, log *slog.Logger) error {
				restore, err := cfg.ExportOverrides()
				if err != nil {
					return err
				}
				defer restore()
				return runWorker(ctx, cfg, log)
			})
		},
	}
	flags.addTo(cmd, "YAML `FILE` of worker options, or - for standard input; flags beat it (alias --extra_llm_api_options)")
	flags.allowSupervision(cmd)
	addOptions(cmd, &flags.overrides,
		option{flag: "host", kind: "HOST", help: "address to listen on (default localhost)"},
		option{flag: "port", kind: "PORT", help: "port to listen on; 0 takes a free one (default 8000)"},
		option{flag: "advertise_host", kind: "HOST", help: "name or address at which routers and other workers reach this one"},
		option{flag: "transfer_port", key: "cache_transceiver_config.port", kind: "PORT", help: "port for KV transfers (default a free one)"},
		option{flag: "server_role", kind: "ROLE", help: "context or generation"},
	)
	addOptions(cmd, &flags.overrides, workerOptions...)
	return cmd
}

// loadWorker returns the worker's options from the file, the flags, MODEL and the environment.
func (s *serverFlags) loadWorker(args []string) (config.Worker, config.Findings, error) {
	file, err := config.ReadFile(s.configPath)
	if err != nil {
		return config.Worker{}, nil, err
	}
	cfg, findings := config.LoadWorker(file, s.allOverrides(args)...)
	findings = append(findings, completeWorker(&cfg)...)
	return cfg, findings, nil
}

// completeWorker applies the environment and the metadata file, and insists on a model.
func completeWorker(w *config.Worker) config.Findings {
	findings := append(w.ReadEnvironment(os.Environ()), w.ReadMetadata()...)
	if w.Model == "" {
		findings = append(findings, badFlag("MODEL", "is missing: give a folder, or a Hugging Face name such as HuggingFaceTB/SmolLM2-135M-Instruct"))
	}
	return findings
}
