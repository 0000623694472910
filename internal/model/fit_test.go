package model_test

import (
	"math"
	"strings"
	"testing"

	"baton/internal/device"
	"baton/internal/device/cpu"
	"baton/internal/model"
	"baton/internal/model/weights"
	"baton/internal/testmodel"
)

const qwen30B = `"qwen3_moe","vocab_size":151936,"hidden_size":2048,"intermediate_size":6144,"num_hidden_layers":48,
	"num_attention_heads":32,"num_key_value_heads":4,"head_dim":128,"num_experts":128,"moe_intermediate_size":768`

// Only a right list of tensors gives the numbers of parameters that the publishers state.
func TestPublishedShapesHaveTheirPublishedSizes(t *testing.T) {
	for name, c := range map[string]struct {
		billions float64
		config   string
	}{
		"Gemma 3 4B, text": {3.88, `"gemma3","text_config":{"hidden_size":2560,"intermediate_size":10240,"num_hidden_layers":34,"sliding_window":1024}`},
		"Mixtral 8x7B":     {46.7, `"mixtral","vocab_size":32000,"hidden_size":4096,"intermediate_size":14336,"num_hidden_layers":32,"num_attention_heads":32`},
		"Qwen3-30B-A3B":    {30.5, qwen30B},
		"Llama 4 Scout, text": {107.8, `"llama4","text_config":{"vocab_size":202048,"hidden_size":5120,"intermediate_size":8192,"intermediate_size_mlp":16384,
			"num_hidden_layers":48,"num_attention_heads":40,"max_position_embeddings":10485760,
			"rope_scaling":{"rope_type":"llama3","factor":16,"low_freq_factor":1,"high_freq_factor":1,"original_max_position_embeddings":8192}}`},
		"DeepSeek-V2-Lite": {15.7, `"deepseek_v2","vocab_size":102400,"hidden_size":2048,"intermediate_size":10944,"num_hidden_layers":27,"num_attention_heads":16,
			"q_lora_rank":null,"first_k_dense_replace":1,"moe_intermediate_size":1408,"num_experts_per_tok":6,"n_group":1,"topk_group":1`},
		"DeepSeek-V3": {671, `"deepseek_v3","vocab_size":129280,"hidden_size":7168,"intermediate_size":18432,"num_hidden_layers":61,
			"num_attention_heads":128,"moe_intermediate_size":2048`},
		"gpt-oss-20b": {20.9, `"gpt_oss","vocab_size":201088,"hidden_size":2880,"intermediate_size":2880,"num_hidden_layers":24,"num_attention_heads":64,"num_local_experts":32`},
	} {
		cfg := must(model.ParseConfig([]byte(`{"model_type":` + c.config + "}")))(t)
		if got := float64(must(cfg.ExpectedBytes(device.F32, cfg.Shard(model.Whole, 0)))(t)) / 4e9; math.Abs(got/c.billions-1) > 0.002 {
			t.Errorf("%s has %.2f billion parameters, want %g", name, got, c.billions)
		}
	}
}

// Qwen3-30B-A3B has 30.5 billion weights and 3.3 active ones, both with an embedding of 0.3 that a step hardly reads.
func TestAStepReadsMoreExpertsTheMoreRowsItHas(t *testing.T) {
	cfg := must(model.ParseConfig([]byte(`{"model_type":` + qwen30B + "}")))(t)
	for rows, want := range map[int]float64{1: 3.03, 2: 4.73, model.MaxRows: 30.2} {
		if got := cfg.ActiveWeights(rows) / 1e9; math.Abs(got/want-1) > 0.01 {
			t.Errorf("%d rows read %.2f billion weights, want %g", rows, got, want)
		}
	}
}

func TestTheConfigAloneTellsTheSizeOfRealAndDummyWeights(t *testing.T) {
	for _, name := range testmodel.All() {
		cfg, set := must(model.ReadConfig(testmodel.Dir(t, name)))(t), must(weights.Open(testmodel.Dir(t, name)))(t)
		defer func() { _ = set.Close() }()
		shard := cfg.Shard(model.Layout{Tensor: 2, Pipeline: 1, ExpertGroups: 2}, 1)
		expected := must(cfg.ExpectedBytes(cfg.DType, shard))(t)
		stored, dummy := must(cfg.WeightBytes(set, shard))(t), must(cfg.WeightBytes(cfg.DummyWeights(cfg.DType), shard))(t)
		if stored != expected || dummy != expected {
			t.Errorf("%s: %d bytes expected, but the checkpoint has %d and dummy weights %d", name, expected, stored, dummy)
		}
	}
}

// tokenOf is the likeliest token after the prompt of a recording.
func tokenOf(t *testing.T, cfg *model.Config, set weights.Set, r testmodel.Recording) device.Token {
	dev := must(cpu.New(cpu.Options{Threads: 1}))(t)
	defer func() { _ = dev.Close() }()
	tokens := predict(t, must(model.Load(dev, cfg, set))(t), r)
	return tokens[len(tokens)-1]
}

func TestEveryFamilyRunsWithDummyWeights(t *testing.T) {
	for _, name := range testmodel.Families() {
		cfg := must(model.ReadConfig(testmodel.Dir(t, name)))(t)
		token := tokenOf(t, cfg, cfg.DummyWeights(cfg.DType), testmodel.Reference(t, name))
		if top := token.Top(); !(top[0].LogProb > top[len(top)-1].LogProb) {
			t.Errorf("%s: the likeliest tokens are %v", name, top)
		}
	}
}

// Fused experts and the absorbed keys are stored transposed, and some outputs in another order.
func TestEveryFamilyInBF16CanBeQuantized(t *testing.T) {
	for _, name := range testmodel.Families() {
		m, err := loadQuantized(t, testmodel.Dir(t, name), device.Q8_0)
		if strings.HasSuffix(name, "_fp8") || strings.HasSuffix(name, "_mxfp4") {
			if err == nil || !strings.Contains(err.Error(), "leave out quantization") {
				t.Errorf("quantizing %s twice gives %v", name, err)
			}
			continue
		}
		r, agreeing := testmodel.Reference(t, name), 0
		for i, token := range predict(t, must(m, err)(t), r) {
			if math.Abs(float64(token.LogProb)-r.Prefixes[i].Logprobs[0]) < 0.25 {
				agreeing++
			}
		}
		if agreeing < len(r.Prefixes)-2 { // rounding may change a choice of experts
			t.Errorf("%s in Q8_0 is near its reference after only %d of %d prefixes", name, agreeing, len(r.Prefixes))
		}
	}
}
