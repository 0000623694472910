package testmodel

import (
	"encoding/binary"
	"encoding/json/v2"
	"fmt"
	"math"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

// EightHeads writes a random Llama with 8 attention heads and 5 layers, for tests of
// parallel layouts, and returns its folder. It has the tokenizer of "llama", and no
// recording. Its layers, and its MLP of 100, divide evenly among few layouts.
func EightHeads(tb testing.TB, kvHeads int) string {
	tb.Helper()
	const layers, hidden, mlp, headSize, vocabulary = 5, 64, 100, 8, 384
	c := checkpoint{random: rand.New(rand.NewPCG(uint64(kvHeads), 8)), header: map[string]any{}}
	c.add("model.embed_tokens", vocabulary, hidden)
	c.add("lm_head", vocabulary, hidden)
	c.add("model.norm", hidden)
	for i := range layers {
		at := fmt.Sprintf("model.layers.%d.", i)
		c.add(at+"input_layernorm", hidden)
		c.add(at+"self_attn.q_proj", 8*headSize, hidden)
		c.add(at+"self_attn.k_proj", kvHeads*headSize, hidden)
		c.add(at+"self_attn.v_proj", kvHeads*headSize, hidden)
		c.add(at+"self_attn.o_proj", hidden, 8*headSize)
		c.add(at+"post_attention_layernorm", hidden)
		c.add(at+"mlp.gate_proj", mlp, hidden)
		c.add(at+"mlp.up_proj", mlp, hidden)
		c.add(at+"mlp.down_proj", hidden, mlp)
	}
	header := marshal(tb, c.header)
	dir := Copy(tb, "llama")
	for name, content := range map[string][]byte{
		"model.safetensors": slices.Concat(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header, c.data),
		"config.json": marshal(tb, map[string]any{
			"model_type": "llama", "dtype": "bfloat16", "eos_token_id": 1, "vocab_size": vocabulary, "num_hidden_layers": layers,
			"hidden_size": hidden, "intermediate_size": mlp, "num_attention_heads": 8, "num_key_value_heads": kvHeads,
		}),
	} {
		if err := os.WriteFile(filepath.Join(dir, name), content, 0o600); err != nil {
			tb.Fatal(err)
		}
	}
	return dir
}

// checkpoint is a safetensors file in the making.
type checkpoint struct {
	random *rand.Rand
	header map[string]any
	data   []byte
}

// add makes a matrix that keeps the size of its input, or a norm's weight near 1.
func (c *checkpoint) add(module string, shape ...int) {
	from, count, mean, deviation := len(c.data), shape[0], 1.0, 0.1
	if len(shape) == 2 {
		count, mean, deviation = shape[0]*shape[1], 0, 1/math.Sqrt(float64(shape[1]))
	}
	for range count {
		c.data = binary.LittleEndian.AppendUint16(c.data, uint16(math.Float32bits(float32(mean+deviation*c.random.NormFloat64()))>>16))
	}
	c.header[module+".weight"] = map[string]any{"dtype": "BF16", "shape": shape, "data_offsets": []int{from, len(c.data)}}
}

func marshal(tb testing.TB, value any) []byte {
	tb.Helper()
	data, err := json.Marshal(value, json.Deterministic(true))
	if err != nil {
		tb.Fatal(err)
	}
	return data
}
