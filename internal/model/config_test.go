package model_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"baton/internal/model"
)

const smallLlama = `{"model_type":"llama","vocab_size":99,"num_hidden_layers":1,"hidden_size":16,"intermediate_size":24,"num_attention_heads":4`

func readConfig(t *testing.T, config, generation string) *model.Config {
	t.Helper()
	dir := t.TempDir()
	for name, content := range map[string]string{"config.json": config, "generation_config.json": generation} {
		if content == "" {
			continue
		}
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	cfg, err := model.ReadConfig(dir)
	if err != nil {
		t.Fatal(err)
	}
	return cfg
}

func TestWhatCannotRunIsRefusedByName(t *testing.T) {
	for config, want := range map[string]string{
		`{"model_type":"bert"}`:               `"bert" is not supported: choose a model of type gpt2, llama, qwen2, qwen3`,
		`{"model_type":"llama"}`:              "vocab_size is 0 or missing",
		`[]`:                                  "one JSON object",
		smallLlama:                            "not valid JSON",
		smallLlama + `,"hidden_size":"16"}`:   "hidden_size has a value of the wrong type: it must be a whole number",
		smallLlama + `,"eos_token_id":["x"]}`: "eos_token_id",
		smallLlama + `,"num_hidden_layers":1000000000}`:                                      "num_hidden_layers",
		smallLlama + `,"num_key_value_heads":3}`:                                             "multiple of num_key_value_heads",
		smallLlama + `,"rms_norm_eps":-1}`:                                                   "rms_norm_eps",
		smallLlama + `,"rope_theta":1e-300}`:                                                 "rope_theta",
		smallLlama + `,"head_dim":5}`:                                                        "head_dim",
		smallLlama + `,"hidden_act":"gelu"}`:                                                 "hidden_act",
		smallLlama + `,"use_sliding_window":true,"sliding_window":64,"max_window_layers":0}`: "use_sliding_window",
		smallLlama + `,"partial_rotary_factor":0.5}`:                                         "partial_rotary_factor",
		smallLlama + `,"rope_scaling":{"type":"yarn","factor":4}}`:                           `"yarn" is not supported`,
		smallLlama + `,"rope_scaling":{"rope_type":"llama3","factor":8}}`:                    "low_freq_factor",
		smallLlama + `,"quantization_config":{"quant_method":"gptq"}}`:                       "quantized",
		`{"model_type":"gpt2","n_embd":100}`:                                                 "multiple of n_head",
		`{"model_type":"gpt2","activation_function":"relu"}`:                                 "activation_function",
	} {
		if err := model.Check([]byte(config)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", config, err, want)
		}
	}
}

func TestTheLongestSequence(t *testing.T) {
	for more, want := range map[string]int{
		`"rope_scaling":{"type":"linear","factor":4}`:                         400,
		`"use_sliding_window":true,"sliding_window":64,"max_window_layers":1`: 100, // no layer has a window
	} {
		if got := readConfig(t, smallLlama+`,"max_position_embeddings":100,`+more+`}`, "").MaxPositions; got != want {
			t.Errorf("%s: got %d, want %d", more, got, want)
		}
	}
}

func TestGenerationConfigNamesTheEndTokens(t *testing.T) {
	for generation, want := range map[string][]int32{
		``:                       {2},
		`{"eos_token_id":null}`:  {2},
		`{"eos_token_id":7}`:     {7},
		`{"eos_token_id":[7,8]}`: {7, 8},
	} {
		if got := readConfig(t, smallLlama+`,"eos_token_id":2}`, generation).EndTokens; !slices.Equal(got, want) {
			t.Errorf("%s: got %v, want %v", generation, got, want)
		}
	}
}

func TestTheDigestFollowsMeaningAndNotSpelling(t *testing.T) {
	const scaling = `"factor":8,"low_freq_factor":1,"high_freq_factor":4,"original_max_position_embeddings":64`
	old := readConfig(t, "\ufeff"+smallLlama+`,"rope_theta":5e5,"rope_scaling":{"type":"llama3",`+scaling+`},"head_dim":null}`, "")
	current := readConfig(t, smallLlama+`,"rope_parameters":{"rope_type":"llama3","rope_theta":500000.0,`+scaling+`},"rope_scaling":null,"head_dim":4}`, "")
	other := readConfig(t, smallLlama+`,"rope_theta":5e5}`, "")
	if old.Digest != current.Digest || old.Digest == other.Digest {
		t.Errorf("digests: old %s, current %s, other %s", old.Digest, current.Digest, other.Digest)
	}
}

func FuzzConfig(f *testing.F) {
	f.Add([]byte(smallLlama + `,"eos_token_id":[1],"rope_scaling":{"type":"linear","factor":2}}`))
	f.Add([]byte(`{"model_type":"gpt2","n_head":3}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		if err := model.Check(data); err == nil && !strings.Contains(string(data), "{") {
			t.Errorf("%q passed", data)
		}
	})
}
