package engine

import (
	"os"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"baton/internal/device"
	"baton/internal/device/cpu"
	"baton/internal/engine/scheduler"
	"baton/internal/model"
	"baton/internal/model/weights"
)

const smallShape = `{"model_type": "llama", "dtype": "bfloat16", "eos_token_id": 1, "vocab_size": 49152, "tie_word_embeddings": true,
	"num_hidden_layers": 30, "hidden_size": 576, "intermediate_size": 1536, "num_attention_heads": 9, "num_key_value_heads": 3,
	"max_position_embeddings": 65536}`

// backlog is traffic that keeps a scheduler busy.
type backlog struct {
	name                       string
	requests, prompt, outputs  int
	shared                     int // leading tokens that all prompts have
	batch, cacheTokens         int
	priorities, recordRequests bool
}

// BenchmarkSchedulerShare times all that the step loop does beside the model: planning,
// committing, hashing, admission, events and statistics. It reports that as a percentage
// of the shortest step of the small shape, one token of one stream. Such a step really runs
// in place of each plan, so the scheduler finds the processor's caches as cold as in service.
func BenchmarkSchedulerShare(b *testing.B) {
	m := loadSmallShape(b)
	for _, load := range []backlog{
		{name: "alone", requests: 1, prompt: 512, outputs: 4096, batch: 16, cacheTokens: 1 << 14},
		{name: "queue", requests: 1200, prompt: 512, outputs: 128, batch: 16, cacheTokens: 1 << 14, priorities: true},
		{name: "queue_with_request_stats", requests: 1200, prompt: 512, outputs: 128, batch: 16, cacheTokens: 1 << 14, recordRequests: true},
		{name: "long_prompts", requests: 32, prompt: 40960, outputs: 128, batch: 16, cacheTokens: 1 << 18},
		{name: "long_prompts_waiting_for_room", requests: 32, prompt: 40960, shared: 36000, outputs: 1024, batch: 16, cacheTokens: 44000},
	} {
		b.Run(load.name, func(b *testing.B) { load.measure(b, m) })
	}
}

func check(b *testing.B, err error) {
	b.Helper()
	if err != nil {
		b.Fatal(err)
	}
}

func loadSmallShape(b *testing.B) *model.Model {
	dir := b.TempDir()
	check(b, os.WriteFile(filepath.Join(dir, "config.json"), []byte(smallShape), 0o600))
	cfg, err := model.ReadConfig(dir)
	check(b, err)
	dev, err := cpu.New(cpu.Options{})
	check(b, err)
	b.Cleanup(func() { check(b, dev.Close()) })
	m, err := model.Load(dev, cfg, weights.Dummy(device.BF16))
	check(b, err)
	return m
}

func (load backlog) measure(b *testing.B, m *model.Model) {
	e, err := newEngine(m, setup{adjust: func(o *Options) {
		o.MaxBatchSize, o.MaxCacheTokens, o.Capacity, o.Priorities = load.batch, load.cacheTokens, scheduler.NoEvict, load.priorities
		o.KVEvents, o.KeptIterations, o.IterationRequests = 1024, 1000, load.recordRequests
	}}.options())
	check(b, err)
	defer e.Close()
	streams, submitted := make([]*Stream, load.requests), uint64(0)
	var scheduling []time.Duration
	var computing time.Duration
	for b.Loop() {
		for i, s := range streams {
			if s != nil && !s.take().Done {
				continue
			} else if s != nil {
				s.Close()
			}
			submitted++
			streams[i], err = e.Submit(load.request(submitted))
			check(b, err)
		}
		own, step := timeStep(e)
		scheduling, computing = append(scheduling, own), computing+step
	}
	var total time.Duration
	for _, own := range scheduling {
		total += own
	}
	b.ReportMetric(100*float64(total)/float64(computing), "%/step")
	b.ReportMetric(float64(total.Microseconds())/float64(b.N), "mean-µs")
	b.ReportMetric(float64(slices.Max(scheduling).Microseconds()), "max-µs")
}

func (load backlog) request(seed uint64) Request {
	r := request(seed, load.prompt, load.outputs)
	clear(r.Prompt[:load.shared])
	r.Priority = float64(seed % 3)
	return r
}

// timeStep is Engine.step with another batch in the model's hands.
func timeStep(e *Engine) (scheduling, computing time.Duration) {
	one := model.Batch{
		Tokens: []int32{2}, Positions: []int32{0}, Homes: []int32{0}, Segments: []device.Segment{{Rows: 1, Blocks: []int32{0}}},
		SampleRows: []int32{0}, Sampling: make([]device.Sampling, 1),
	}
	start := time.Now()
	e.fillPipeline()
	e.sampled = slices.Grow(e.sampled[:0], len(e.plan.Sampling))[:len(e.plan.Sampling)]
	began := time.Now()
	e.model.Run(&one, e.cache, make([]device.Token, 1), e.afterLayer)
	computing = time.Since(began)
	e.land(began)
	return time.Since(start) - computing, computing
}
