// Package testmodel gives tests tiny random checkpoints that transformers saved,
// and what transformers computes from them. tools/make_test_models.py writes the
// files. Only tests import it.
//
// Every such model has 384 tokens, of which 0 is <s> and 1 is </s>. Those of Names have two layers:
//
//   - llama: BF16, tied, grouped-query. It can be served: its tokenizer and its chat
//     template both add <s>, and it ends on </s> or <|end|> (5).
//   - llama3: F16, sharded, untied, with biases and Llama 3's RoPE scaling.
//   - qwen2: F32, with biases and one KV head.
//   - qwen3: BF16, with query and key norms and wide heads.
//   - gpt2: F32, 256 positions, with a tokenizer but no chat template.
//
// Those of Families, which tools/make_test_families.py writes, have two or three
// layers, four heads, and windows or chunks of 24 positions.
package testmodel

import (
	"embed"
	"encoding/json/v2"
	"io/fs"
	"os"
	"path"
	"path/filepath"
	"runtime"
	"slices"
	"testing"
)

// Embedding makes `go test` rerun a cached test when a model changes.
//
//go:embed testdata
var files embed.FS

// Names lists the dense models with full attention, which also exist as GGUF files.
func Names() []string { return []string{"llama", "llama3", "qwen2", "qwen3", "gpt2"} }

// Families lists the models with windows, experts or latent attention. Each is
// named for its model_type, and for the type of its matrices unless that is BF16.
func Families() []string {
	return []string{
		"mistral", "mixtral", "qwen3_moe", "gemma3_text", "gemma3", "llama4", "llama4_fp8",
		"deepseek_v2", "deepseek_v3", "deepseek_v3_fp8", "gpt_oss", "gpt_oss_mxfp4",
	}
}

// All is Names and Families.
func All() []string { return slices.Concat(Names(), Families()) }

// Servable returns a copy of a model with the tokenizer and the chat template of "llama".
func Servable(tb testing.TB, name string) string {
	tb.Helper()
	dir := Copy(tb, name)
	for _, file := range []string{"tokenizer.json", "tokenizer_config.json", "chat_template.jinja", "generation_config.json"} {
		data, err := files.ReadFile(path.Join("testdata", "llama", file))
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, file), data, 0o600)
		}
		if err != nil {
			tb.Fatal(err)
		}
	}
	return dir
}

// Dir returns a model's folder, which the test must not change.
func Dir(tb testing.TB, name string) string {
	tb.Helper()
	checkName(tb, name)
	_, source, _, _ := runtime.Caller(0)
	if !filepath.IsAbs(source) { // built with -trimpath
		return Copy(tb, name)
	}
	return filepath.Join(filepath.Dir(source), "testdata", name)
}

// Copy returns a writable copy of a model's folder, removed when the test ends.
func Copy(tb testing.TB, name string) string {
	tb.Helper()
	checkName(tb, name)
	return copyFolder(tb, name)
}

func copyFolder(tb testing.TB, name string) string {
	tb.Helper()
	model, err := fs.Sub(files, path.Join("testdata", name))
	if err != nil {
		tb.Fatal(err)
	}
	dir := filepath.Join(tb.TempDir(), name)
	if err := os.CopyFS(dir, model); err != nil {
		tb.Fatal(err)
	}
	return dir
}

func checkName(tb testing.TB, name string) {
	tb.Helper()
	if !slices.Contains(All(), name) {
		tb.Fatalf("no test model is named %q; there are %v", name, All())
	}
}

// Recording is what transformers computes in float32 with eager attention.
type Recording struct {
	Prompt   []int32  `json:"prompt"`
	Prefixes []Prefix `json:"prefixes"` // shortest first; the last is the whole prompt
	// Greedy continues Prompt, ignoring end tokens. Each token leads the
	// runner-up by at least 0.05, which a run in 16 bits may not always keep.
	Greedy []int32 `json:"greedy"`
}

// Prefix holds the likeliest tokens after Prompt[:Length], likeliest first.
type Prefix struct {
	Length   int       `json:"length"`
	IDs      []int32   `json:"ids"`
	Logprobs []float64 `json:"logprobs"`
	// BFloat16Distances is how far transformers' bfloat16 run is from each of Logprobs.
	BFloat16Distances []float64 `json:"bfloat16_distances"`
}

// Reference returns a model's recording.
func Reference(tb testing.TB, name string) Recording {
	tb.Helper()
	checkName(tb, name)
	data, err := files.ReadFile(path.Join("testdata", name, "reference.json"))
	if err != nil {
		tb.Fatal(err)
	}
	var r Recording
	if err := json.Unmarshal(data, &r, json.RejectUnknownMembers(true)); err != nil {
		tb.Fatalf("reference of %s: %v", name, err)
	}
	return r
}

// BFloat16Distance returns the mean and the largest distance of transformers'
// bfloat16 run from the recorded log-probabilities: the yardstick for ours.
func (r Recording) BFloat16Distance() (mean, largest float64) {
	var count float64
	for _, prefix := range r.Prefixes {
		for _, distance := range prefix.BFloat16Distances {
			mean, largest, count = mean+distance, max(largest, distance), count+1
		}
	}
	return mean / count, largest
}
