package model_test

import (
	"fmt"
	"io"
	"strings"
	"sync/atomic"
	"testing"

	"baton/internal/device"
	"baton/internal/device/cpu"
	"baton/internal/model"
	"baton/internal/model/weights"
	"baton/internal/testmodel"
)

func TestLayoutsAreRefusedWithTheSizesThatFit(t *testing.T) {
	const nineHeads = `{"model_type": "llama", "vocab_size": 100, "hidden_size": 72, "intermediate_size": 80,
		"num_hidden_layers": 30, "num_attention_heads": 9, "num_key_value_heads": 3}`
	for _, c := range []struct {
		layout model.Layout
		want   string // "" if it fits
	}{
		{model.Layout{Tensor: 3, Pipeline: 30}, ""},
		{model.Layout{Tensor: 9, Pipeline: 2, Partition: []int{29, 1}}, ""},
		{model.Layout{Tensor: 2, Pipeline: 1, AttentionDP: true}, ""},
		{model.Layout{Tensor: 2, Pipeline: 1}, "use 1, 3 or 9, or set enable_attention_dp"},
		{model.Layout{Tensor: 18, Pipeline: 1}, "use 1, 3 or 9"},
		{model.Layout{Tensor: 73, Pipeline: 1, AttentionDP: true}, "use 1 to 72"},
		{model.Layout{Tensor: 1, Pipeline: 31}, "use 1 to 30"},
		{model.Layout{Tensor: 1, Pipeline: 2, Partition: []int{15, 14}}, "2 numbers that add up to 30"},
	} {
		if err := must(model.ParseConfig([]byte(nineHeads)))(t).CheckLayout(c.layout); (err == nil) != (c.want == "") || !strings.Contains(fmt.Sprint(err), c.want) {
			t.Errorf("%+v: got %v, want %q", c.layout, err, c.want)
		}
	}
}

func TestMoreExpertGroupsThanExpertsAreRefused(t *testing.T) {
	cfg := must(model.ReadConfig(testmodel.Dir(t, "mixtral")))(t)
	err := cfg.CheckLayout(model.Layout{Tensor: 8, Pipeline: 1, AttentionDP: true, ExpertGroups: 8})
	if want := "moe_expert_parallel_size is 8, but the model has 4 experts: use 1 to 4"; fmt.Sprint(err) != want {
		t.Errorf("got %v, want %q", err, want)
	}
}

func TestRanksShareTheExpertsHoweverTheyAreGrouped(t *testing.T) {
	cfg := must(model.ParseConfig([]byte(`{"model_type":"mixtral","intermediate_size":7168,` + mixtralLayers + "}")))(t)
	whole := must(cfg.ExpectedBytes(device.BF16, cfg.Shard(model.Whole, 0)))(t)
	for _, groups := range []int{1, 2, 4} {
		for rank := range 4 {
			own := must(cfg.ExpectedBytes(device.BF16, cfg.Shard(model.Layout{Tensor: 4, Pipeline: 1, ExpertGroups: groups}, rank)))(t)
			if share := float64(own) / float64(whole); share < 0.25 || share > 0.251 {
				t.Errorf("in %d groups, rank %d has %.3f of the weights", groups, rank, share)
			}
		}
	}
}

// countingSet counts the bytes that are read from a checkpoint.
type countingSet struct {
	weights.Set
	read *atomic.Int64
}

type countingReader struct {
	io.ReaderAt
	read *atomic.Int64
}

func (s countingSet) Source(name string, shape ...int) (device.Source, error) {
	source, err := s.Set.Source(name, shape...)
	source.Data = countingReader{source.Data, s.read}
	return source, err
}

func (r countingReader) ReadAt(p []byte, offset int64) (int, error) {
	r.read.Add(int64(len(p)))
	return r.ReaderAt.ReadAt(p, offset)
}

func TestARankReadsOnlyItsShare(t *testing.T) {
	check := func(err error) {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
	}
	dir := testmodel.EightHeads(t, 8)
	cfg, err := model.ReadConfig(dir)
	check(err)
	set, err := weights.Open(dir)
	check(err)
	defer func() { _ = set.Close() }()
	dev, err := cpu.New(cpu.Options{Threads: 1})
	check(err)
	defer func() { _ = dev.Close() }()
	whole, err := cfg.WeightBytes(set, cfg.Shard(model.Whole, 0))
	check(err)
	for _, layout := range []model.Layout{{Tensor: 2, Pipeline: 1}, {Tensor: 1, Pipeline: 2}, {Tensor: 4, Pipeline: 2, AttentionDP: true}} {
		for rank := range layout.Ranks() {
			var read atomic.Int64
			_, err := model.LoadShard(dev, cfg, countingSet{set, &read}, cfg.Shard(layout, rank), nil)
			check(err)
			if share := float64(read.Load()) / float64(whole); share*float64(layout.Ranks()) > 1.2 || share == 0 {
				t.Errorf("rank %d of %+v read %.2f of the weights", rank, layout, share)
			}
		}
	}
}
