package model_test

import (
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"baton/internal/device"
	"baton/internal/model"
	"baton/internal/testmodel"
)

const smallLlama = `{"model_type":"llama","vocab_size":99,"num_hidden_layers":1,"hidden_size":16,"intermediate_size":24,"num_attention_heads":4`

// small is smallLlama as another type of model, with more keys.
func small(modelType, more string) string {
	return smallLlama + `,"num_key_value_heads":2,"model_type":"` + modelType + `",` + more + "}"
}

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
		`{"model_type":"bert"}`:               `"bert" is not supported: choose a model of type deepseek_v2, deepseek_v3, gemma3, gemma3_text, gpt2, gpt_oss, llama, `,
		`{"model_type":"llama"}`:              "vocab_size is 0 or missing",
		`[]`:                                  "one JSON object",
		smallLlama:                            "not valid JSON",
		smallLlama + `,"hidden_size":"16"}`:   "hidden_size has a value of the wrong type: it must be a whole number",
		smallLlama + `,"eos_token_id":["x"]}`: "eos_token_id",
		smallLlama + `,"num_hidden_layers":1000000000}`:                                                        "num_hidden_layers",
		smallLlama + `,"num_key_value_heads":3}`:                                                               "multiple of num_key_value_heads",
		smallLlama + `,"rms_norm_eps":-1}`:                                                                     "rms_norm_eps",
		smallLlama + `,"rope_theta":1e-300}`:                                                                   "rope_theta",
		smallLlama + `,"head_dim":5}`:                                                                          "head_dim",
		smallLlama + `,"hidden_act":"gelu"}`:                                                                   "hidden_act",
		smallLlama + `,"partial_rotary_factor":0.5}`:                                                           "partial_rotary_factor",
		smallLlama + `,"rope_scaling":{"type":"longrope","factor":4}}`:                                         `"longrope" is not supported`,
		smallLlama + `,"rope_scaling":{"type":"yarn","factor":4,"beta_slow":64}}`:                              "beta_slow <= beta_fast",
		smallLlama + `,"rope_scaling":{"rope_type":"llama3","factor":8}}`:                                      "low_freq_factor",
		smallLlama + `,"quantization_config":{"quant_method":"gptq"}}`:                                         `"gptq" is not supported: choose the model in BF16, F16, F32, FP8`,
		smallLlama + `,"quantization_config":{"quant_method":"mxfp4"}}`:                                        "in a model of type llama",
		smallLlama + `,"quantization_config":{"quant_method":"fp8","fmt":"e5m2"}}`:                             `fmt "e5m2"`,
		smallLlama + `,"quantization_config":{"quant_method":"fp8","weight_block_size":[96,128]}}`:             "weight_block_size [96 128]",
		smallLlama + `,"quantization_config":{"quant_method":"compressed-tensors","format":"pack-quantized"}}`: `format "pack-quantized"`,
		small("mistral", `"sliding_window":-1`):                                                                "sliding_window is -1",
		small("mixtral", `"num_experts_per_tok":9`):                                                            "num_experts_per_tok is 9 or missing: it must be from 1 to 8",
		small("qwen3_moe", `"moe_intermediate_size":8`):                                                        "num_experts is 0 or missing",
		small("qwen3_moe", `"moe_intermediate_size":8,"num_experts":8,"decoder_sparse_step":0`):                "decoder_sparse_step",
		small("gemma3_text", `"final_logit_softcapping":30`):                                                   "softcapping",
		small("gemma3_text", `"use_bidirectional_attention":true`):                                             "use_bidirectional_attention",
		small("gemma3_text", `"query_pre_attn_scalar":0`):                                                      "query_pre_attn_scalar",
		small("gpt_oss", `"layer_types":["linear_attention"]`):                                                 `layer_types has "linear_attention"`,
		small("gpt_oss", `"layer_types":["full_attention","full_attention"]`):                                  "layer_types lists 2 layers",
		small("llama4_text", `"intermediate_size_mlp":8,"num_hidden_layers":2,"no_rope_layers":[1]`):           "no_rope_layers lists 1 layers",
		small("deepseek_v3", `"moe_intermediate_size":8,"n_group":7`):                                          "n_group is 7",
		small("deepseek_v3", `"moe_intermediate_size":8,"n_group":0`):                                          "n_group is 0",
		small("deepseek_v3", `"moe_intermediate_size":8,"topk_method":"other"`):                                `topk_method "other"`,
		small("deepseek_v3", `"moe_intermediate_size":8,"qk_rope_head_dim":3`):                                 "qk_rope_head_dim is 3",
		`{"model_type":"gemma3","text_config":{"head_dim":"wide"}}`:                                            "head_dim has a value of the wrong type",
		`{"model_type":"gpt2","n_embd":100}`:                                                                   "multiple of n_head",
		`{"model_type":"gpt2","activation_function":"relu"}`:                                                   "activation_function",
	} {
		if _, err := model.ParseConfig([]byte(config)); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %q", config, err, want)
		}
	}
}

func TestTheLongestSequence(t *testing.T) {
	for more, want := range map[string]int{
		`"rope_scaling":{"type":"linear","factor":4}`:                                     400,
		`"rope_scaling":{"type":"yarn","factor":4}`:                                       400,
		`"rope_scaling":{"type":"yarn","factor":4,"original_max_position_embeddings":25}`: 100,
	} {
		if got := readConfig(t, smallLlama+`,"max_position_embeddings":100,`+more+`}`, "").MaxPositions; got != want {
			t.Errorf("%s: got %d, want %d", more, got, want)
		}
	}
}

func TestWhichLayersHaveWindows(t *testing.T) {
	full, window, chunk := device.Window{}, device.Window{Size: 64}, device.Window{Size: 64, Chunked: true}
	for _, c := range []struct {
		modelType, more string
		want            []device.Window
	}{
		{"qwen2", `"max_window_layers":1`, nil},
		{"qwen2", `"max_window_layers":1,"use_sliding_window":true`, []device.Window{full, window, window}},
		{"mistral", `"sliding_window":null`, nil},
		{"mistral", `"max_position_embeddings":64`, nil},
		{"mistral", `"layer_types":["full_attention","sliding_attention","full_attention"]`, []device.Window{full, window, full}},
		{"gemma3_text", `"sliding_window_pattern":3`, []device.Window{window, window, full}},
		{"gpt_oss", `"layer_types":null`, []device.Window{window, full, window}},
		{"llama4_text", `"intermediate_size_mlp":8,"attention_chunk_size":64,"no_rope_layer_interval":2`, []device.Window{chunk, full, chunk}},
	} {
		cfg := readConfig(t, small(c.modelType, `"num_hidden_layers":3,"sliding_window":64,`+c.more), "")
		if got := cfg.CacheLayout(cfg.Shard(model.Whole, 0), 32).Windows; !slices.Equal(got, c.want) {
			t.Errorf("%s with %s: got %v, want %v", c.modelType, c.more, got, c.want)
		}
	}
}

// The test models are spelled as transformers 5 does it, and the published ones as its forerunners did.
func TestOlderSpellingsMeanTheSame(t *testing.T) {
	const yarn = `"factor":40,"original_max_position_embeddings":64,"mscale":1,"mscale_all_dim":1`
	for old, current := range map[string]string{
		small("gemma3_text", `"rope_theta":1e3,"rope_local_base_freq":50,"rope_scaling":{"rope_type":"linear","factor":8},"sliding_window_pattern":1`): small("gemma3_text",
			`"layer_types":["full_attention"],"rope_parameters":{"full_attention":{"rope_type":"linear","factor":8,"rope_theta":1e3},"sliding_attention":{"rope_theta":50}}`),
		small("deepseek_v3", `"moe_intermediate_size":8,"rope_theta":1e3,"rope_scaling":{"type":"yarn","beta_fast":32,`+yarn+`},"topk_method":"noaux_tc","scoring_func":"sigmoid"`): small("deepseek_v3",
			`"moe_intermediate_size":8,"head_dim":64,"rope_parameters":{"rope_type":"yarn","rope_theta":1e3,`+yarn+`}`),
		small("llama4_text", `"intermediate_size_mlp":8,"attn_temperature_tuning":4,"no_rope_layers":[]`): small("llama4_text",
			`"intermediate_size_mlp":8,"attn_temperature_tuning":true,"no_rope_layers":[1],"moe_layers":[0]`),
		small("qwen3_moe", `"moe_intermediate_size":8,"num_experts":8`): small("qwen3_moe", `"moe_intermediate_size":8,"num_local_experts":8`),
	} {
		if readConfig(t, old, "").Digest != readConfig(t, current, "").Digest {
			t.Errorf("%s differs from %s", old, current)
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
	for _, name := range testmodel.Families() {
		data, err := os.ReadFile(filepath.Join(testmodel.Dir(f, name), "config.json"))
		if err != nil {
			f.Fatal(err)
		}
		f.Add(data)
	}
	f.Fuzz(func(t *testing.T, data []byte) {
		cfg, err := model.ParseConfig(data)
		if err != nil {
			return
		}
		if bytes, err := cfg.ExpectedBytes(device.BF16, cfg.Shard(model.Whole, 0)); err != nil || bytes <= 0 {
			t.Errorf("%q passed, but its weights take %d bytes: %v", data, bytes, err)
		}
	})
}
