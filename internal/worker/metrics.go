package worker

import (
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/engine"
	"baton/internal/version"
)

// collector makes every series from one snapshot of the engine, so that a
// scrape is consistent and the step loop knows nothing of metrics.
type collector struct {
	service func() *service // gives nil while the model loads
	series  []series
	info    *prometheus.Desc
}

type series struct {
	description *prometheus.Desc
	kind        prometheus.ValueType
	value       func(*engine.Stats) float64
}

func newMetrics(cfg config.Worker, loaded func() *service) prometheus.Gatherer {
	c := &collector{
		service: loaded,
		info:    prometheus.NewDesc("baton_worker_info", "What computes. Workers with equal kernels and numerics give equal bits.", []string{"kernels", "numerics", "version"}, nil),
	}
	c.addOwnSeries()
	c.addTensorRTSeries(cfg)
	registry := api.NewRegistry()
	registry.MustRegister(c)
	return registry
}

func (c *collector) addOwnSeries() {
	c.add("baton_kv_received_bytes_total", "KV taken in from other workers.", prometheus.Labels{"transport": "tcp"},
		func(s *engine.Stats) float64 { return float64(s.ReceivedBytes) })
	c.add("baton_kv_recomputed_total", "Hand-overs that failed and were recomputed.", nil,
		func(s *engine.Stats) float64 { return float64(s.Recomputed) })
	c.add("baton_kv_pinned_blocks", "Blocks owned by a sequence or a hold.", nil,
		func(s *engine.Stats) float64 { return float64(s.PinnedBlocks) })
	c.add("baton_kv_holds", "Prompts whose KV waits for a generation worker.", nil,
		func(s *engine.Stats) float64 { return float64(s.Holds) })
	c.add("baton_kv_holds_expired_total", "Holds whose lease ran out.", nil,
		func(s *engine.Stats) float64 { return float64(s.HoldsExpired) })
	c.add("baton_preemptions_total", "Times that a sequence gave up its blocks to others.", nil,
		func(s *engine.Stats) float64 { return float64(s.Preemptions) })
}

func (c *collector) addTensorRTSeries(cfg config.Worker) {
	labels := prometheus.Labels{"model_name": strings.ToValidUTF8(cfg.ServedName(), "\uFFFD"), "engine_type": "baton"}
	c.add("trtllm_prompt_tokens_total", "Prompt tokens.", labels,
		func(s *engine.Stats) float64 { return float64(s.PromptTokens) })
	c.add("trtllm_prompt_cached_tokens_total", "Prompt tokens found in the cache.", labels,
		func(s *engine.Stats) float64 { return float64(s.CachedTokens) })
	c.add("trtllm_generation_tokens_total", "Generated tokens.", labels,
		func(s *engine.Stats) float64 { return float64(s.GeneratedTokens) })
	c.add("trtllm_num_requests_running", "Requests that are running.", labels,
		func(s *engine.Stats) float64 { return float64(s.Running) })
	c.add("trtllm_num_requests_waiting", "Requests that are queued.", labels,
		func(s *engine.Stats) float64 { return float64(s.Waiting) })
	c.add("trtllm_kv_cache_max_blocks", "Blocks in the KV cache.", labels,
		func(s *engine.Stats) float64 { return float64(s.Blocks) })
	c.add("trtllm_kv_cache_used_blocks", "Blocks owned by a sequence or a hold.", labels,
		func(s *engine.Stats) float64 { return float64(s.PinnedBlocks) })
	c.add("trtllm_kv_cache_free_blocks", "Blocks that are empty or only kept for reuse.", labels,
		func(s *engine.Stats) float64 { return float64(s.Blocks - s.PinnedBlocks) })
	c.add("trtllm_kv_cache_utilization", "Used blocks over all blocks.", labels,
		func(s *engine.Stats) float64 { return float64(s.PinnedBlocks) / float64(max(s.Blocks, 1)) })
	c.add("trtllm_kv_cache_tokens_per_block", "Tokens in a block.", labels,
		func(*engine.Stats) float64 { return float64(cfg.KVCache.TokensPerBlock) })
}

// add tells a counter from a gauge by Prometheus's naming rule.
func (c *collector) add(name, help string, labels prometheus.Labels, value func(*engine.Stats) float64) {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	c.series = append(c.series, series{prometheus.NewDesc(name, help, nil, labels), kind, value})
}

func (c *collector) Describe(out chan<- *prometheus.Desc) {
	out <- c.info
	for _, s := range c.series {
		out <- s.description
	}
}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	var stats engine.Stats
	if loaded := c.service(); loaded != nil {
		stats = loaded.engine.Stats()
		info := loaded.model.Device.Info()
		out <- prometheus.MustNewConstMetric(c.info, prometheus.GaugeValue, 1, info.Kernels, strconv.Itoa(info.Numerics), version.String())
	}
	for _, s := range c.series {
		out <- prometheus.MustNewConstMetric(s.description, s.kind, s.value(&stats))
	}
}
