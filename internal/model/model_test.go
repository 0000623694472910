package model_test

import (
	"math"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"baton/internal/device"
	"baton/internal/device/cpu"
	"baton/internal/model"
	"baton/internal/model/weights"
	"baton/internal/testmodel"
)

func load(t *testing.T, dir, kernels string) (*model.Model, error) {
	t.Helper()
	cfg, err := model.ReadConfig(dir)
	if err != nil {
		t.Fatal(err)
	}
	set, err := weights.Open(dir)
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = set.Close() }()
	dev, err := cpu.New(cpu.Options{Kernels: kernels})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = dev.Close() })
	return model.Load(dev, cfg, set)
}

// predict returns the likeliest tokens after each prefix of a recording.
func predict(t *testing.T, m *model.Model, r testmodel.Recording) []device.Token {
	t.Helper()
	const tokensPerBlock = 32
	layout := m.CacheLayout(tokensPerBlock)
	blocks := make([]int32, (len(r.Prompt)/tokensPerBlock+1)*len(layout.Groups().Windows))
	for i := range blocks {
		blocks[i] = int32(i)
	}
	cache, err := m.Device.NewCache(layout, len(blocks))
	if err != nil {
		t.Fatal(err)
	}
	var predicted []device.Token
	for from := 0; from < len(r.Prompt); from += model.MaxRows {
		b := model.Batch{Tokens: r.Prompt[from:min(from+model.MaxRows, len(r.Prompt))]}
		b.Segments = []device.Segment{{Rows: len(b.Tokens), Position: from, Blocks: blocks}}
		for row := range b.Tokens {
			b.Positions = append(b.Positions, int32(from+row))
			if slices.ContainsFunc(r.Prefixes, func(p testmodel.Prefix) bool { return p.Length == from+row+1 }) {
				b.SampleRows = append(b.SampleRows, int32(row))
				b.Sampling = append(b.Sampling, device.Sampling{TopP: 1, LogProbs: true, Alternatives: device.MaxAlternatives})
			}
		}
		out := make([]device.Token, len(b.SampleRows))
		m.Run(&b, cache, out, func() bool { return true })
		predicted = append(predicted, out...)
	}
	return predicted
}

// compare holds a model to transformers' float32 run, within the distance of its bfloat16 run.
func compare(t *testing.T, dir, kernels string, r testmodel.Recording) {
	t.Helper()
	m, err := load(t, dir, kernels)
	if err != nil {
		t.Fatal(err)
	}
	var sum, largest, count float64
	for i, token := range predict(t, m, r) {
		prefix := r.Prefixes[i]
		for j, id := range prefix.IDs {
			at := slices.IndexFunc(token.Top(), func(c device.Candidate) bool { return c.ID == id })
			if at < 0 {
				t.Fatalf("after %d tokens, %d is not among %v", prefix.Length, id, token.Top())
			}
			distance := math.Abs(float64(token.Top()[at].LogProb) - prefix.Logprobs[j])
			sum, largest, count = sum+distance, max(largest, distance), count+1
		}
	}
	allowedMean, allowedLargest := r.BFloat16Distance()
	t.Logf("distance from float32 over %g values: mean %.5f, largest %.5f; bfloat16's: %.5f, %.5f", count, sum/count, largest, allowedMean, allowedLargest)
	if within := sum/count <= allowedMean && largest <= allowedLargest; !within {
		t.Error("that is farther than transformers' own bfloat16 run")
	}
}

func TestEachArchitectureAgreesWithTransformers(t *testing.T) {
	for _, name := range testmodel.All() {
		for _, kernels := range cpu.KernelSets() {
			t.Run(name+"/"+kernels, func(t *testing.T) {
				compare(t, testmodel.Dir(t, name), kernels, testmodel.Reference(t, name))
			})
		}
	}
}

func TestWeightsThatDoNotFitTheConfigAreRefusedByName(t *testing.T) {
	for _, c := range []struct{ old, changed, want string }{
		{`"num_hidden_layers": 2`, `"num_hidden_layers": 3`, "model.layers.2.self_attn.q_proj.weight"},
		{`"vocab_size": 384`, `"vocab_size": 385`, "model.embed_tokens.weight"},
		{`"tie_word_embeddings": true`, `"tie_word_embeddings": false`, "lm_head.weight"},
	} {
		dir := testmodel.Copy(t, "llama")
		path := filepath.Join(dir, "config.json")
		config, err := os.ReadFile(path)
		if err != nil {
			t.Fatal(err)
		}
		if err := os.WriteFile(path, []byte(strings.Replace(string(config), c.old, c.changed, 1)), 0o600); err != nil {
			t.Fatal(err)
		}
		if _, err := load(t, dir, ""); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%s: got %v, want %q", c.changed, err, c.want)
		}
	}
}

func TestAModelLargerThanMemoryIsRefusedBeforeItIsRead(t *testing.T) {
	cfg := readConfig(t, smallLlama+`,"num_hidden_layers":1000,"hidden_size":1000000,"head_dim":64,"intermediate_size":1000000}`, "")
	dev, err := cpu.New(cpu.Options{})
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = dev.Close() }()
	if _, err := model.Load(dev, cfg, weights.Dummy(device.BF16)); err == nil || !strings.Contains(err.Error(), "of memory is free") {
		t.Errorf("got %v", err)
	}
}
