package config

import (
	"fmt"
	"os"
	"path/filepath"
	"reflect"
	"strings"
	"testing"
	"time"
	"unicode/utf16"
)

func yamlFile(text string) File {
	return File{Name: "f.yaml", Data: []byte(text)}
}

func flagValue(key, text string) Override {
	return Override{Flag: "--" + key, Key: key, Value: text}
}

// wantFindings checks that each finding has the verdict and contains its wanted text.
func wantFindings(t *testing.T, got Findings, verdict Verdict, want ...string) {
	t.Helper()
	if len(got) != len(want) {
		t.Fatalf("got %d findings, want %d: %v", len(got), len(want), got)
	}
	for i, f := range got {
		if f.Verdict != verdict || !strings.Contains(f.String(), want[i]) {
			t.Errorf("finding %d is %q (verdict %d), want %q (verdict %d)", i, f, f.Verdict, want[i], verdict)
		}
	}
}

func mustLoadWorker(t *testing.T, text string, overrides ...Override) Worker {
	t.Helper()
	w, findings := LoadWorker(yamlFile(text), overrides...)
	wantFindings(t, findings, Invalid)
	return w
}

func TestDefaults(t *testing.T) {
	for _, text := range []string{"", "\n", "# nothing\n", "---\n", "{}", "null", "\uFEFF", "kv_cache_config:\ncache_transceiver_config:\n  backend: null\n  kv_transfer_timeout_ms: None\n"} {
		if got := mustLoadWorker(t, text); !reflect.DeepEqual(got, DefaultWorker()) {
			t.Errorf("%q gives %+v, want the defaults", text, got)
		}
	}
	w := DefaultWorker()
	if w.KVCache.MemoryFraction() != 0.25 || w.Transceiver.Timeout() != time.Minute || w.Transceiver.Backend != "DEFAULT" || !w.EnableChunkedPrefill {
		t.Errorf("defaults are %+v", w)
	}
}

func TestEveryKey(t *testing.T) {
	got := mustLoadWorker(t, `
model: org/name
tokenizer: org/other
revision: 0123456
host: 0.0.0.0
port: 0
server_role: Generation
served_model_name: 1.10
chat_template: "{{ messages }}"
tool_parser: Qwen3
reasoning_parser: deepseek-r1
dtype: BFloat16
load_format: DUMMY
skip_tokenizer_init: true
allow_request_chat_template: true
internal_request_auth_key: 0123
stream_interval: 9
env_overrides: {HF_HUB_OFFLINE: 1}
scheduler_config: {capacity_scheduler_policy: static_batch, context_chunking_policy: equal_progress, waiting_queue_policy: PRIORITY}
max_batch_size: 3
max_num_tokens: 4
max_seq_len: 5
enable_chunked_prefill: false
threads: 2
cores: 0-1,4
kernels: portable
kv_cache_config:
  max_tokens: 6
  max_attention_window: [128, 4096]
  tokens_per_block: 1
  enable_block_reuse: false
  enable_partial_reuse: false
  copy_on_partial_reuse: false
  event_buffer_max_size: 8
  kv_cache_event_hash_algo: v1_block_key
  free_gpu_memory_fraction: .5
  max_gpu_total_bytes: 8e9
cache_transceiver_config: {backend: tcp, kv_transfer_timeout_ms: 7}
`)
	want := Worker{
		Model: "org/name", Tokenizer: "org/other", Revision: "0123456", Host: "0.0.0.0", ServerRole: RoleGeneration,
		ServedModelName: "1.10", ChatTemplate: "{{ messages }}", DType: "bfloat16", LoadFormat: LoadDummy, SkipTokenizerInit: true,
		MaxBatchSize: 3, MaxNumTokens: 4, MaxSeqLen: 5, Threads: 2, Cores: CoreList{0, 1, 4}, Kernels: "portable",
		AllowRequestChatTemplate: true, InternalRequestAuthKey: "0123", MaxStatsLen: 1000, StreamInterval: 9, EnvOverrides: map[string]string{"HF_HUB_OFFLINE": "1"},
		KVCache: KVCache{
			DType: "auto", MaxTokens: 6, TokensPerBlock: 1, FreeGPUMemoryFraction: new(0.5), MaxGPUTotalBytes: 8e9,
			MaxAttentionWindow: []int{128, 4096},
			EventBufferMaxSize: 8, EventHashAlgo: "v1_block_key",
		},
		ToolParser: "qwen3", ReasoningParser: "deepseek-r1", Quantization: QuantizationNone, WeightCache: DefaultWorker().WeightCache,
		Fleet: defaultFleet(), Parallel: DefaultWorker().Parallel, MaxQueuedRequests: 4096, Speculative: defaultSpeculative(),
		Scheduler:   Scheduler{CapacityStaticBatch, ChunkingEqualProgress, QueuePriority},
		Transceiver: Transceiver{Backend: BackendTCP, KVTransferTimeoutMS: 7},
	}
	if !reflect.DeepEqual(got, want) {
		t.Errorf("got  %+v\nwant %+v", got, want)
	}
}

func TestSpellingsReadAsACleanFileDoes(t *testing.T) {
	const clean = "max_num_tokens: 4096\nmax_seq_len: 4096\ncores: 2-3\nkv_cache_config:\n  enable_block_reuse: false\n"
	want := DefaultWorker()
	want.MaxNumTokens, want.MaxSeqLen, want.Cores, want.KVCache.EnableBlockReuse = 4096, 4096, CoreList{2, 3}, false
	var wide []byte
	for _, unit := range utf16.Encode([]rune("\uFEFF" + clean)) {
		wide = append(wide, byte(unit), byte(unit>>8))
	}
	for name, text := range map[string]string{
		"clean":             clean,
		"byte-order mark":   "\uFEFF" + clean,
		"CRLF":              strings.ReplaceAll(clean, "\n", "\r\n"),
		"UTF-16":            string(wide),
		"document markers":  "---\n" + clean + "---\n",
		"quoted numbers":    strings.ReplaceAll(clean, "4096", `"4096"`),
		"digit groups":      strings.ReplaceAll(clean, "4096", "4_096"),
		"whole floats":      strings.ReplaceAll(clean, "4096", "4096.0"),
		"Python's False":    strings.ReplaceAll(clean, "false", "False"),
		"YAML 1.1's no":     strings.ReplaceAll(clean, "false", "no"),
		"Python's None":     clean + "tokenizer: None\nspeculative_config: None\n",
		"list of cores":     strings.ReplaceAll(clean, "2-3", "[2, 3]"),
		"JSON":              `{"max_num_tokens":4096,"max_seq_len":4096,"cores":[2,3],"kv_cache_config":{"enable_block_reuse":false}}`,
		"alias":             strings.Replace(strings.Replace(clean, "4096", "&n 4096", 1), "len: 4096", "len: *n", 1),
		"merge comes first": "<<: {max_seq_len: 1}\n" + clean,
		"merge comes last":  clean + "<<: [{max_seq_len: 1}]\n",
		"first merge wins":  strings.Replace(clean, "max_seq_len: 4096", "<<: [{max_seq_len: 4096}, {max_seq_len: 1}]", 1),
	} {
		t.Run(name, func(t *testing.T) {
			if got := mustLoadWorker(t, text); !reflect.DeepEqual(got, want) {
				t.Errorf("got  %+v\nwant %+v", got, want)
			}
		})
	}
}

func TestMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"max_bach_size: 1":                               "f.yaml:1: max_bach_size: unknown key: did you mean max_batch_size?",
		"Max-Seq-Len: 1":                                 "did you mean max_seq_len?",
		"\nkv_cache_config:\n  max_token: 1":             "f.yaml:3: kv_cache_config.max_token: unknown key: did you mean max_tokens?",
		"tensor_parallel_sze: 1":                         "did you mean tensor_parallel_size?",
		"scheduler_config: {waiting_queue_polcy: fcfs}":  "did you mean waiting_queue_policy?",
		"context_parallel_size: two":                     `found "two", want a number`,
		"enable_lora: [1]":                               "found a list, want true or false",
		"colour: blue":                                   "colour: unknown key: remove it",
		"tokens_per_block: 16":                           "it belongs under kv_cache_config",
		"kv_cache_config: {max_seq_len: 16}":             "it belongs among the worker's own options",
		"context_servers: {}":                            "it belongs at the top level of the router's file",
		"max_batch_size: many":                           `max_batch_size: "many" is not a whole number`,
		"max_batch_size: 1.5":                            `"1.5" is not a whole number`,
		"max_batch_size: 1,000":                          `"1,000" is not a whole number`,
		"max_batch_size: 1e30":                           "1e30 is too large",
		"max_batch_size: 0":                              "0 is too small: write 1 or more",
		"max_batch_size: [1]":                            "found a list, want a single value",
		"port: 65536":                                    "65536 is out of range: write a number from 0 to 65535",
		`host: ""`:                                       "host: is empty",
		"enable_chunked_prefill: maybe":                  "write true or false",
		"server_role: prefill":                           `unknown value "prefill": use CONTEXT or GENERATION`,
		"cores: 3-1":                                     `cores: "3-1" is not a CPU number`,
		"cores: [1, 1]":                                  "CPU 1 is listed twice",
		"cores: 0\nthreads: 2":                           "f.yaml:2: threads: is 2, but cores lists only 1",
		"kv_cache_config: 4":                             `found "4", want a mapping`,
		"kv_cache_config: {tokens_per_block: 48}":        "kv_cache_config.tokens_per_block: 48 is not a power of two",
		"kv_cache_config: {free_gpu_memory_fraction: 0}": "leaves no memory",
		"free_gpu_memory_fraction: 90":                   "f.yaml:1: free_gpu_memory_fraction: 90 is out of range",
		"free_gpu_memory_fraction: nan":                  `"nan" is not a number`,
		"cache_transceiver_config: {backend: pigeon}":    "use DEFAULT, TCP, UCX, NIXL or MPI",
		"port: 1\nport: 2":                               "f.yaml:2: port: the key is already set on line 1",
		"port:1":                                         `the file holds "port:1"`,
		"- port: 1":                                      "the file holds a list",
		"port: 1\n---\nport: 2":                          "f.yaml:2: bad YAML (a second document",
		"port: 1\nkv_cache_config:\n\tmax_tokens: 1":     "f.yaml:3: bad YAML: the line is indented with a tab",
		"port: 1\nthreads:\u00a01\nhost: a":              "f.yaml:2: bad YAML: the line has a non-breaking space",
		"```yaml\nport: 1\n```":                          "f.yaml:1: bad YAML: the line is a Markdown code fence",
		"port: *nowhere":                                 "bad YAML",
		"<<: 1":                                          "cannot merge",
		"[a]: 1":                                         "a key is a list",
		"a: &a [*a]":                                     "aliases expanded",
	} {
		t.Run(text, func(t *testing.T) {
			_, findings := LoadWorker(yamlFile(text))
			wantFindings(t, findings, Invalid, want)
		})
	}
}

func TestExpertSizesMultiplyToTheTensorParallelSize(t *testing.T) {
	for sizes, want := range map[string]int{
		"": 1, "moe_expert_parallel_size: 2": 2, "moe_tensor_parallel_size: 2": 4, "moe_expert_parallel_size: 8\nmoe_tensor_parallel_size: 1": 8,
	} {
		if got := mustLoadWorker(t, "tensor_parallel_size: 8\n"+sizes).ExpertGroups(); got != want {
			t.Errorf("%q gives %d groups, want %d", sizes, got, want)
		}
	}
	for sizes, want := range map[string]string{
		"moe_expert_parallel_size: 3":                              "moe_expert_parallel_size: is 3, which does not divide",
		"moe_tensor_parallel_size: 16":                             "moe_tensor_parallel_size: is 16, which does not divide",
		"moe_expert_parallel_size: 2\nmoe_tensor_parallel_size: 2": "is 4, but tensor_parallel_size is 8",
	} {
		_, findings := LoadWorker(yamlFile("tensor_parallel_size: 8\n" + sizes))
		wantFindings(t, findings, Invalid, want)
	}
}

func TestAllProblemsComeInOneError(t *testing.T) {
	_, findings := LoadWorker(yamlFile("prot: 1\nbackend: pytorch\ncontext_parallel_size: 2\n"), flagValue("threads", "x"))
	const want = `the configuration has 3 problems:
  --threads: "x" is not a whole number: write one in digits, with no unit or separator
  f.yaml:1: prot: unknown key: did you mean port?
  f.yaml:3: context_parallel_size: context parallelism is not built yet: set this to 1, or leave it out`
	if got := fmt.Sprint(findings.Err()); got != want {
		t.Errorf("got:\n%s\nwant:\n%s", got, want)
	}
}

func TestKeysWithNoEffectAreReportedAndDoNotStopStartUp(t *testing.T) {
	w, findings := LoadWorker(yamlFile("cuda_graph_config: {batch_sizes: [1]}\nray_placement: 1\nkv_cache_config: {use_uvm: true}\nscheduler_config: {use_python_scheduler: true,\n context_chunking_policy: force_chunk}"))
	wantFindings(t, findings, NoEffect, "f.yaml:1: cuda_graph_config: has no effect", "ray_placement", "kv_cache_config.use_uvm", "scheduler_config.use_python_scheduler",
		`"force_chunk" has no effect: Baton uses FIRST_COME_FIRST_SERVED`)
	if err := findings.Err(); err != nil || !reflect.DeepEqual(w, DefaultWorker()) {
		t.Errorf("got %+v, %v; want the defaults", w, err)
	}
}

func TestFeaturesNotBuiltStopStartUpUnlessNeutral(t *testing.T) {
	for _, c := range []struct{ format, neutral, active string }{
		{"context_parallel_size: %s", `"1"`, "2"},
		{"enable_lora: %s", "False", "True"},
		{"speculative_config: %s", "{}", "{decoding_type: Medusa}"},
		{"kv_cache_dtype: %s", "AUTO", "fp8"},
		{"cache_transceiver_config: {backend: %s}", "default", "mooncake"},
		{"server_role: %s", "null", "mm_encoder"},
		{"tool_parser: %s", "auto", "kimi_k2"},
	} {
		mustLoadWorker(t, fmt.Sprintf(c.format, c.neutral))
		_, findings := LoadWorker(yamlFile(fmt.Sprintf(c.format, c.active)))
		wantFindings(t, findings, NotBuilt, "is not built yet")
		if findings.Err() == nil {
			t.Errorf(c.format+" does not stop start-up", c.active)
		}
	}
}

func TestAFlagBeatsTheFile(t *testing.T) {
	w := mustLoadWorker(t,
		"max_seq_len: 1\nmax_batch_size: 7\ntensor_parallel_size: 2\nkv_cache_config: {max_tokens: 64, free_gpu_memory_fraction: 0.9}",
		flagValue("max_seq_len", "2"),
		flagValue("tensor_parallel_size", "1"),
		flagValue("kv_cache_config.free_gpu_memory_fraction", "0.1"),
	)
	if w.MaxSeqLen != 2 || w.MaxBatchSize != 7 || w.KVCache.MaxTokens != 64 || w.KVCache.MemoryFraction() != 0.1 {
		t.Errorf("got %+v", w)
	}
}

func TestASynonymYieldsToItsKey(t *testing.T) {
	if w := mustLoadWorker(t, "free_gpu_memory_fraction: 0.1\nhf_revision: v2"); w.KVCache.MemoryFraction() != 0.1 || w.Revision != "v2" {
		t.Errorf("got %+v", w)
	}
	w, findings := LoadWorker(yamlFile("free_gpu_memory_fraction: 0.1\nkv_cache_config: {free_gpu_memory_fraction: 0.2}"))
	wantFindings(t, findings, NoEffect, "f.yaml:1: free_gpu_memory_fraction: has no effect where kv_cache_config.free_gpu_memory_fraction is set")
	if got := w.KVCache.MemoryFraction(); got != 0.2 {
		t.Errorf("fraction is %v, want the nested 0.2", got)
	}
}

func TestSizeLimit(t *testing.T) {
	const head = "port: 1\n#"
	mustLoadWorker(t, head+strings.Repeat("x", maxFileBytes-len(head)))

	path := filepath.Join(t.TempDir(), "big.yaml")
	if err := os.WriteFile(path, []byte(head+strings.Repeat("x", 2*maxFileBytes)), 0o600); err != nil {
		t.Fatal(err)
	}
	file, err := ReadFile(path)
	if err != nil {
		t.Fatal(err)
	}
	_, findings := LoadWorker(file)
	wantFindings(t, findings, Invalid, "big.yaml: the file is larger than the limit of 1 MiB")

	bomb := "a0: &a0 [x, x]\n"
	for i := range 40 {
		bomb += fmt.Sprintf("a%d: &a%[1]d [*a%d, *a%[2]d]\n", i+1, i)
	}
	_, findings = LoadWorker(yamlFile(bomb))
	wantFindings(t, findings, Invalid, "with its aliases expanded, the file passes the limit of 1 MiB")
}

func TestReadFileNamesTheFile(t *testing.T) {
	dir := t.TempDir()
	for path, cause := range map[string]string{filepath.Join(dir, "absent.yaml"): "no such file", dir: "is a directory"} {
		if _, err := ReadFile(path); err == nil || !strings.Contains(err.Error(), path+": "+cause) {
			t.Errorf("ReadFile(%s) = %v, want its name and %q", path, err, cause)
		}
	}
}

func TestServedName(t *testing.T) {
	dir := t.TempDir()
	t.Chdir(dir)
	for want, w := range map[string]Worker{
		"org/name":         {Model: "org/name"},
		"chosen":           {Model: dir, ServedModelName: "chosen"},
		filepath.Base(dir): {Model: "./"},
	} {
		if got := w.ServedName(); got != want {
			t.Errorf("%q is served as %q, want %q", w.Model, got, want)
		}
	}
}
