// Package config turns YAML files and flags into checked values, under
// TensorRT-LLM's names. It opens no model and no socket: what depends on a
// checkpoint or on the machine is left to the worker and the router.
package config

import (
	"math/bits"
	"net/netip"
	"os"
	"path/filepath"
	"strings"
)

// Worker holds the options of one worker. Start from [DefaultWorker].
type Worker struct {
	// Model is a Hugging Face name, perhaps with :QUANTIZATION, a folder or a .gguf file.
	Model string `yaml:"model"`
	// Tokenizer is a Hugging Face name or a folder; empty means the model's.
	Tokenizer string `yaml:"tokenizer"`
	// Revision is a branch, tag or commit on the hub; empty means main.
	Revision string `yaml:"revision"`
	// Host is the address to listen on.
	Host string `yaml:"host"`
	// AdvertiseHost is the name or address at which others reach the worker; empty finds one.
	AdvertiseHost string `yaml:"advertise_host"`
	// Port is the HTTP port; 0 takes any free one.
	Port int `yaml:"port" range:"0,65535"`
	// ServerRole is the part that the worker plays behind a router; empty means either.
	ServerRole string `yaml:"server_role" enum:"CONTEXT,GENERATION" unbuilt:"MM_ENCODER,VISUAL_GEN"`
	// ServedModelName overrides the name that clients see.
	// Use [Worker.ServedName].
	ServedModelName string `yaml:"served_model_name"`
	// ChatTemplate is a file path or an inline template; empty means the model's.
	ChatTemplate string `yaml:"chat_template"`
	// ToolParser is the form in which the model writes tool calls; auto takes it from the chat template.
	ToolParser string `yaml:"tool_parser" enum:"auto,none,qwen3,qwen3_coder,hermes,llama3_json,llama4_pythonic,mistral,deepseek_v3,deepseek_v31,gemma3,harmony" unbuilt:"kimi_k2,kimi_k3,deepseek_v32,deepseek_v4,deepseek_v41,gemma4,glm4,glm47,minimax_m2,minimax_m3,poolside_v1"`
	// ReasoningParser is the form in which the model sets its reasoning apart; auto takes it from the chat template.
	ReasoningParser string `yaml:"reasoning_parser" enum:"auto,none,qwen3,qwen3_5,deepseek-r1,mistral,harmony" unbuilt:"minimax_m2,minimax_m2_append_think,glm,glm45,glm47,glm_moe_dsa,kimi_k2,kimi_k25,nano-v3,gemma4,deepseek_v4"`
	// DType is the precision of the weights; "auto" keeps the checkpoint's.
	DType string `yaml:"dtype" enum:"auto,bfloat16,float16,float32"`
	// Quantization makes the weights 8 or 4 bits wide as they are loaded.
	Quantization string `yaml:"quantization" enum:"none,q8_0,q4_0"`
	// WeightCache keeps packed weights on disk, where the workers of a host share them.
	WeightCache WeightCache `yaml:"weight_cache_config"`
	// LoadFormat says whether weights are read, or made up for a benchmark.
	LoadFormat string `yaml:"load_format" enum:"auto,dummy"`
	// SkipTokenizerInit serves token ids only, with no tokenizer.
	SkipTokenizerInit bool `yaml:"skip_tokenizer_init"`
	// AllowRequestChatTemplate lets a request bring its own chat template.
	AllowRequestChatTemplate bool `yaml:"allow_request_chat_template"`
	// StreamInterval is the number of tokens in a streamed chunk.
	StreamInterval int `yaml:"stream_interval" range:"1,"`

	Access
	Fleet
	Parallel

	// MaxQueuedRequests bounds the requests that have no first token yet; more get a 429.
	MaxQueuedRequests int `yaml:"max_queued_requests" range:"1,"`
	// MaxBatchSize bounds the sequences in one step.
	MaxBatchSize int `yaml:"max_batch_size" range:"1,"`
	// MaxNumTokens bounds the tokens computed in one step.
	MaxNumTokens int `yaml:"max_num_tokens" range:"1,"`
	// MaxSeqLen bounds prompt plus output; 0 means the model's limit.
	MaxSeqLen int `yaml:"max_seq_len" range:"1,"`
	// EnableChunkedPrefill lets a prompt span several steps.
	EnableChunkedPrefill bool `yaml:"enable_chunked_prefill"`

	// Threads is the number of compute threads of each rank; 0 leaves it to the device.
	Threads int `yaml:"threads" range:"1,4096"`
	// Cores are the CPUs that compute threads are pinned to; nil pins none.
	Cores CoreList `yaml:"cores"`
	// Kernels names a kernel set; empty takes the best that the CPU has.
	Kernels string `yaml:"kernels"`

	// KVCache sizes the pool of KV blocks, and says how they are reused.
	KVCache KVCache `yaml:"kv_cache_config"`
	// Transceiver says how KV moves between workers.
	Transceiver Transceiver `yaml:"cache_transceiver_config"`
	// Scheduler says which requests run in a step.
	Scheduler Scheduler `yaml:"scheduler_config"`
	// Speculative says how tokens are guessed ahead.
	Speculative Speculative `yaml:"speculative_config"`

	// ReturnPerfMetrics turns on /perf_metrics and the Server-Timing headers.
	// Use [Worker.ReturnsPerfMetrics].
	ReturnPerfMetrics bool `yaml:"return_perf_metrics"`
	// PerfMetricsMaxRequests bounds the entries kept for /perf_metrics; 0 keeps none.
	PerfMetricsMaxRequests int `yaml:"perf_metrics_max_requests" range:"0,16777216"`
	// PerfMetricsOutputDir is a folder that gets each entry as a line of JSON.
	PerfMetricsOutputDir string `yaml:"perf_metrics_output_dir"`
	// EnableIterPerfStats keeps each step's statistics for /metrics.
	EnableIterPerfStats bool `yaml:"enable_iter_perf_stats"`
	// EnableIterReqStats adds the state of each request to them.
	EnableIterReqStats bool `yaml:"enable_iter_req_stats"`
	// MaxStatsLen bounds the steps kept for /metrics.
	MaxStatsLen int `yaml:"max_stats_len" range:"1,1048576"`
	// IterStatsMaxIterations is a further bound on those steps; 0 is none.
	IterStatsMaxIterations int `yaml:"iter_stats_max_iterations" range:"0,"`
	// RequestStatsMaxIterations bounds how many of the newest steps list their requests; 0 is no bound.
	RequestStatsMaxIterations int `yaml:"request_stats_max_iterations" range:"0,"`
	// PrintIterLog logs a line for each step.
	PrintIterLog bool `yaml:"print_iter_log"`
	// Histograms replaces the buckets of the time histograms.
	Histograms Histograms `yaml:"prometheus_metrics_config"`
	// OTLPTracesEndpoint is the URL of an OpenTelemetry collector; empty sends no spans.
	OTLPTracesEndpoint string `yaml:"otlp_traces_endpoint"`
	// TransferTimesDir is a folder that gets the times of KV transfers as CSV.
	// TRTLLM_KVCACHE_TIME_OUTPUT_PATH sets it.
	TransferTimesDir string `yaml:"-"`

	// EnvOverrides are variables that replace those of the environment.
	EnvOverrides map[string]string `yaml:"env_overrides"`
	// BenchmarkGenOnly treats every hand-over as done, so the text means
	// nothing. TRTLLM_DISAGG_BENCHMARK_GEN_ONLY sets it.
	BenchmarkGenOnly bool `yaml:"-"`
}

// Scheduler says which requests run in a step. None of it changes an answer.
type Scheduler struct {
	// CapacityPolicy says how much room a request needs before it starts.
	CapacityPolicy string `yaml:"capacity_scheduler_policy" enum:"MAX_UTILIZATION,GUARANTEED_NO_EVICT,STATIC_BATCH"`
	// ChunkingPolicy says how the prompts of a step share its tokens.
	ChunkingPolicy string `yaml:"context_chunking_policy" enum:"FIRST_COME_FIRST_SERVED,EQUAL_PROGRESS" inert:"FORCE_CHUNK"`
	// WaitingQueuePolicy orders the requests that wait.
	WaitingQueuePolicy string `yaml:"waiting_queue_policy" enum:"fcfs,priority"`
}

// WeightCache says where packed weights are kept between starts.
type WeightCache struct {
	// Enable maps the weights from the cache; without it each worker packs its own copy.
	Enable bool `yaml:"enable"`
	// Dir is the cache's folder; empty means BATON_WEIGHT_CACHE, or baton/weights in the user's cache folder.
	Dir string `yaml:"dir"`
	// MaxBytes bounds the cache; the files that were used longest ago make room.
	MaxBytes int64 `yaml:"max_bytes" range:"1,"`
}

// KVCache sizes the pool of KV blocks. The smallest bound wins.
type KVCache struct {
	// DType is the type of keys and values; auto means bfloat16.
	DType string `yaml:"dtype" enum:"auto,bfloat16,int8" unbuilt:"fp8,nvfp4,float16,float32"`
	// MaxTokens bounds the pool in tokens; 0 is no bound.
	MaxTokens int `yaml:"max_tokens" range:"1,"`
	// TokensPerBlock is a power of two.
	TokensPerBlock int `yaml:"tokens_per_block" range:"1,65536"`
	// MaxAttentionWindow bounds how many tokens each layer attends to. The list is repeated over the layers.
	MaxAttentionWindow []int `yaml:"max_attention_window" range:"1,"`
	// EnableBlockReuse keeps the blocks of finished requests for later prompts.
	EnableBlockReuse bool `yaml:"enable_block_reuse"`
	// EnablePartialReuse also reuses the matching start of a block.
	EnablePartialReuse bool `yaml:"enable_partial_reuse"`
	// CopyOnPartialReuse does so even while another request uses the block.
	CopyOnPartialReuse bool `yaml:"copy_on_partial_reuse"`
	// EventBufferMaxSize bounds the events kept for /kv_cache_events; 0 turns it off.
	EventBufferMaxSize int `yaml:"event_buffer_max_size" range:"0,16777216"`
	// EventHashAlgo names the block hash of events; auto means v1_block_key.
	EventHashAlgo string `yaml:"kv_cache_event_hash_algo" enum:"auto,v1_block_key" inert:"v2_sha256,v2_sha256_64"`
	// FreeGPUMemoryFraction bounds the pool as a share of the host's free memory.
	// Use [KVCache.MemoryFraction].
	FreeGPUMemoryFraction *float64 `yaml:"free_gpu_memory_fraction" range:"0,1"`
	// MaxGPUTotalBytes bounds the pool in bytes; 0 is no bound.
	MaxGPUTotalBytes int64 `yaml:"max_gpu_total_bytes" range:"0,"`
}

// The loader accepts these in any letter case, and stores them as spelled here.
const (
	RoleContext    = "CONTEXT"
	RoleGeneration = "GENERATION"

	QuantizationNone = "none"

	KVInt8 = "int8"

	LoadAuto  = "auto"
	LoadDummy = "dummy"

	CapacityMaxUtilization    = "MAX_UTILIZATION"
	CapacityGuaranteedNoEvict = "GUARANTEED_NO_EVICT"
	CapacityStaticBatch       = "STATIC_BATCH"

	ChunkingFirstComeFirstServed = "FIRST_COME_FIRST_SERVED"
	ChunkingEqualProgress        = "EQUAL_PROGRESS"

	QueueFCFS     = "fcfs"
	QueuePriority = "priority"
)

// defaultMemoryFraction is far below TensorRT-LLM's 0.9, because a host's
// memory, unlike a GPU's, is shared with everything else that runs there.
const defaultMemoryFraction = 0.25

// DefaultWorker returns the options of a worker that is given no file and no flag.
func DefaultWorker() Worker {
	return Worker{
		Host:                 "localhost",
		Port:                 8000,
		ToolParser:           "auto",
		ReasoningParser:      "auto",
		DType:                "auto",
		Quantization:         QuantizationNone,
		WeightCache:          WeightCache{Enable: true, MaxBytes: 64 << 30},
		LoadFormat:           LoadAuto,
		Fleet:                defaultFleet(),
		Parallel:             Parallel{TensorParallelSize: 1, PipelineParallelSize: 1},
		MaxQueuedRequests:    4096,
		MaxBatchSize:         2048,
		MaxNumTokens:         8192,
		EnableChunkedPrefill: true,
		StreamInterval:       1,
		MaxStatsLen:          1000,
		KVCache: KVCache{
			DType: "auto", TokensPerBlock: 32, EventHashAlgo: "auto",
			EnableBlockReuse: true, EnablePartialReuse: true, CopyOnPartialReuse: true,
		},
		Speculative: defaultSpeculative(),
		Transceiver: Transceiver{Backend: BackendDefault, KVTransferTimeoutMS: 60000},
		// TensorRT-LLM never pauses a request by default. Here a pause changes no
		// token, so the policy that fits the most requests is safe.
		Scheduler: Scheduler{
			CapacityPolicy: CapacityMaxUtilization, ChunkingPolicy: ChunkingFirstComeFirstServed, WaitingQueuePolicy: QueueFCFS,
		},
	}
}

// ServedName returns the model's name for clients: served_model_name, or else
// the base name of a folder or a .gguf file, or else the Hugging Face name as typed.
func (w Worker) ServedName() string {
	if w.ServedModelName != "" {
		return w.ServedModelName
	}
	if info, err := os.Stat(w.Model); err == nil {
		if !info.IsDir() {
			return strings.TrimSuffix(info.Name(), ".gguf")
		}
		if abs, err := filepath.Abs(w.Model); err == nil {
			return filepath.Base(abs)
		}
	}
	return w.Model
}

// MemoryFraction returns the share of free memory that the pool may take.
func (c KVCache) MemoryFraction() float64 {
	if c.FreeGPUMemoryFraction == nil {
		return defaultMemoryFraction
	}
	return *c.FreeGPUMemoryFraction
}

func (w *Worker) check(d *decoder, v *value) {
	if w.Host == "" {
		d.invalid(v.get("host"), emptyHost)
	}
	if len(w.Cores) > 0 && w.Threads > len(w.Cores) {
		d.invalid(v.get("threads"), "is %d, but cores lists only %d: list a core for each thread, or leave one of the two out", w.Threads, len(w.Cores))
	}
	if !isDialable(w.AdvertiseHost) {
		d.invalid(v.get("advertise_host"), "%s cannot be dialled: write one name or address, with no port, brackets or scheme", v.get("advertise_host"))
	}
	w.checkFleet(d, v)
	w.checkParallel(d, v)
	d.checkCollector(v, w.OTLPTracesEndpoint)
	if w.EnableIterReqStats && !w.EnableIterPerfStats {
		d.report(NoEffect, v.get("enable_iter_req_stats"), "has no effect without enable_iter_perf_stats")
	}
	if overrides := v.get("env_overrides"); w.EnvOverrides != nil {
		d.readOverrides(overrides, w)
	}
}

func isDialable(host string) bool {
	if address, err := netip.ParseAddr(host); err == nil {
		return !address.IsUnspecified()
	}
	return !strings.ContainsAny(host, ":/@?#[] \t\n")
}

// emptyHost keeps an unset shell variable from opening a server to the network.
const emptyHost = "is empty: write localhost, or 0.0.0.0 to listen on every interface"

func (c *KVCache) check(d *decoder, v *value) {
	if bits.OnesCount(uint(c.TokensPerBlock)) != 1 {
		d.invalid(v.get("tokens_per_block"), "%d is not a power of two: write one such as 16, 32 or 64", c.TokensPerBlock)
	}
	if c.MemoryFraction() == 0 {
		d.invalid(v.get("free_gpu_memory_fraction"), "0 leaves no memory for the KV cache: write a share such as 0.25")
	}
}
