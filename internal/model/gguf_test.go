package model_test

import (
	"reflect"
	"slices"
	"strings"
	"testing"

	"baton/internal/device"
	"baton/internal/device/cpu"
	"baton/internal/model"
	"baton/internal/model/weights"
	"baton/internal/testmodel"
)

func must[T any](value T, err error) func(testing.TB) T {
	return func(t testing.TB) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

func TestEachArchitectureAgreesWithTransformersAsGGUF(t *testing.T) {
	for _, name := range testmodel.Names() {
		t.Run(name, func(t *testing.T) { compare(t, testmodel.GGUF(t, name), "", testmodel.Reference(t, name)) })
	}
}

// loadQuantized quantizes at load, unless dtype is 0.
func loadQuantized(t *testing.T, path string, dtype device.DType) (*model.Model, error) {
	cfg, err := model.ReadConfig(path)
	if err != nil {
		return nil, err
	}
	if dtype != 0 {
		cfg.Quantize(dtype)
	}
	set, dev := must(weights.Open(path))(t), must(cpu.New(cpu.Options{Threads: 1}))(t)
	t.Cleanup(func() { _, _ = set.Close(), dev.Close() })
	return model.Load(dev, cfg, set)
}

// GPT-2's checkpoint is transposed and Llama's GGUF file is reordered, so this holds both to the same blocks.
func TestQuantizingGivesOneAnswerFromBothFormats(t *testing.T) {
	for _, name := range []string{"llama", "gpt2"} {
		digests := []string{must(model.ReadConfig(testmodel.Dir(t, name)))(t).Digest}
		for _, dtype := range []device.DType{device.Q8_0, device.Q4_0} {
			m, recording := must(loadQuantized(t, testmodel.Dir(t, name), dtype))(t), testmodel.Reference(t, name)
			if !reflect.DeepEqual(predict(t, m, recording), predict(t, must(loadQuantized(t, testmodel.GGUF(t, name), dtype))(t), recording)) {
				t.Errorf("%s in %s differs by its format", name, dtype)
			}
			if slices.Contains(digests, m.Config.Digest) {
				t.Errorf("%s leaves the digest of %s as it was", dtype, name)
			}
			digests = append(digests, m.Config.Digest)
		}
	}
}

func TestAGGUFFileThatBatonCannotRunIsRefused(t *testing.T) {
	for _, c := range []struct {
		file, marker string
		skip         int
		with, want   string
	}{
		{"llama", "general.architecture", 12, "mamba", `(general.architecture) "mamba" is not supported`},
		{"llama", "llama.block_", 0, "x", "lacks the key llama.block_count"},
		{"llama", "llama.block_count", 0, "\x06", "llama.block_count is not a whole number"},
		{"llama", "llama.block_count", 4, "\x01", `tensor "blk.1.attn_k.weight" has no place`},
		{"llama", "llama.block_count", 4, "\x03", "load blk.2.attn_q.weight"},
		{"llama", "llama.feed_forward_length", 4, "\x40", "load blk.0.ffn_gate.weight from"},
		{"llama", "llama.attention.head_count_kv", 4, "\x03", "must be a multiple of"},
		{"llama", "llama.attention.value_length", 4, "\x08", "value_length is 8"},
		{"llama", "eos_token_id", 6, "\x01", "its end tokens are"},
		{"llama", "token_embd.weight", 12, "\x01", "but token_embd.weight has 257 rows"},
		{"llama-mixed", "blk.0.ffn_up.weight", 20, "\x14", "type IQ4_NL is not supported"},
		{"llama-mixed", "blk.0.ffn_up.weight", 20, "\xc8", "load blk.0.ffn_up.weight from"},
		{"llama-mixed", "output_norm.weight", 12, "\x08", "load output_norm.weight from"},
	} {
		path := testmodel.GGUF(t, c.file)
		testmodel.Patch(t, path, c.marker, c.skip, c.with)
		if _, err := loadQuantized(t, path, 0); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("with %s changed, got error %v, want one with %q", c.marker, err, c.want)
		}
	}
	if _, err := loadQuantized(t, testmodel.GGUF(t, "llama-mixed"), device.Q8_0); err == nil || !strings.Contains(err.Error(), "token_embd.weight is Q8_0 already") {
		t.Errorf("quantizing twice gives %v", err)
	}
}
