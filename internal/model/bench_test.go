package model_test

import (
	"fmt"
	"slices"
	"testing"
	"time"

	"baton/internal/device"
	"baton/internal/device/cpu"
	"baton/internal/model"
)

// Four layers each of Qwen3-30B-A3B and of Mixtral 8x7B at half its width, with a vocabulary too small to hide them.
const (
	qwenLayers    = `"vocab_size":1024,"num_hidden_layers":4,"hidden_size":2048,"num_attention_heads":32,"num_key_value_heads":4,"head_dim":128`
	mixtralLayers = `"vocab_size":1024,"num_hidden_layers":4,"hidden_size":2048,"num_attention_heads":16,"num_key_value_heads":4`
)

// BenchmarkExpertsAgainstDense decodes one stream with experts, and with dense MLPs as wide as those that
// a token uses. The two take turns, so that a change in the machine's speed does not change their ratio.
func BenchmarkExpertsAgainstDense(b *testing.B) {
	for _, c := range []struct{ name, experts, dense string }{
		{"8_of_128", `"qwen3_moe","num_experts":128,"moe_intermediate_size":768,"intermediate_size":6144,` + qwenLayers, `"qwen3","intermediate_size":6144,` + qwenLayers},
		{"2_of_8", `"mixtral","intermediate_size":7168,` + mixtralLayers, `"mistral","sliding_window":null,"intermediate_size":14336,` + mixtralLayers},
	} {
		for _, dtype := range []device.DType{device.BF16, device.Q4_0} {
			b.Run(fmt.Sprint(c.name, "/", dtype), func(b *testing.B) {
				experts, dense := newDecoder(b, c.experts, dtype), newDecoder(b, c.dense, dtype)
				for b.Loop() {
					experts.step()
					dense.step()
				}
				b.ReportMetric(experts.medianMillis(), "experts-ms")
				b.ReportMetric(dense.medianMillis(), "dense-ms")
				b.ReportMetric(experts.medianMillis()/dense.medianMillis(), "ratio")
			})
		}
	}
}

// decoder times the steps of one stream.
type decoder struct {
	model *model.Model
	cache device.Cache
	steps []time.Duration
}

const decodedPositions = 32

func newDecoder(b *testing.B, config string, dtype device.DType) *decoder {
	cfg, dev := must(model.ParseConfig([]byte(`{"model_type":`+config+"}")))(b), must(cpu.New(cpu.Options{}))(b)
	b.Cleanup(func() { _ = dev.Close() })
	if dtype.Quantized() {
		cfg.Quantize(dtype)
	}
	m := must(model.Load(dev, cfg, cfg.DummyWeights(device.BF16)))(b)
	return &decoder{model: m, cache: must(dev.NewCache(m.CacheLayout(decodedPositions), 1))(b)}
}

// step feeds a new token each time, so that other experts are chosen.
func (d *decoder) step() {
	position := len(d.steps) % decodedPositions
	batch := model.Batch{
		Tokens: []int32{int32(len(d.steps) % d.model.Config.Vocabulary)}, Positions: []int32{int32(position)},
		Segments:   []device.Segment{{Rows: 1, Position: position, Blocks: []int32{0}}},
		SampleRows: []int32{0}, Sampling: []device.Sampling{{TopP: 1}},
	}
	start := time.Now()
	d.model.Run(&batch, d.cache, make([]device.Token, 1), func() bool { return true })
	d.steps = append(d.steps, time.Since(start))
}

func (d *decoder) medianMillis() float64 {
	return 1000 * slices.Sorted(slices.Values(d.steps))[len(d.steps)/2].Seconds()
}
