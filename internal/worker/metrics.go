package worker

import (
	"fmt"
	"strconv"
	"strings"

	"github.com/prometheus/client_golang/prometheus"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/engine"
	"baton/internal/transfer"
	"baton/internal/version"
)

// collector makes its series from one snapshot of the engine, so that a scrape is
// consistent and current, and the step loop knows nothing of metrics.
type collector struct {
	service func() *service // gives nil while the model loads
	labels  prometheus.Labels
	series  []series
}

type series struct {
	description *prometheus.Desc
	kind        prometheus.ValueType
	value       func(*engine.Stats) float64
}

func newMetrics(cfg config.Worker, rec *recorder, loaded func() *service) prometheus.Gatherer {
	c := &collector{service: loaded, labels: modelLabels(cfg)}
	c.addOwnSeries(rec)
	c.addRequestSeries(cfg)
	c.addStepSeries()
	c.addCacheSeries(cfg)
	c.addDraftSeries(cfg.Speculative)
	rec.series.registry.MustRegister(c)
	return rec.series.registry
}

type stats = engine.Stats

func (c *collector) addOwnSeries(rec *recorder) {
	add(c, "baton_kv_recomputed_total", "Hand-overs that failed and were recomputed.", nil, func(s *stats) int64 { return s.Recomputed })
	add(c, "baton_kv_pinned_blocks", "Blocks owned by a sequence or a hold.", nil, func(s *stats) int { return s.PinnedBlocks })
	add(c, "baton_kv_holds", "Prompts whose KV waits for a generation worker.", nil, func(s *stats) int { return s.Holds })
	add(c, "baton_kv_holds_expired_total", "Holds whose lease ran out.", nil, func(s *stats) int64 { return s.HoldsExpired })
	add(c, "baton_preemptions_total", "Times that a sequence gave up its blocks to others.", nil, func(s *stats) int64 { return s.Preemptions })
	add(c, "baton_slow_reader_pauses_total", "Times that a request was paused until its client had caught up.", nil, func(s *stats) int64 { return s.SlowReaders })
	add(c, "baton_steps_total", "Steps of the engine.", nil, func(s *stats) int64 { return s.Steps })
	add(c, "baton_step_seconds_total", "Time spent in steps.", nil, func(s *stats) float64 { return s.StepTime.Seconds() })
	add(c, "baton_sampled_tokens_total", "Tokens that the engine gave out, also those that nobody read.", nil, func(s *stats) int64 { return s.GeneratedTokens })
	add(c, "baton_metrics_dropped_lines_total", "Lines of JSONL or CSV that could not be written.", nil, func(*stats) float64 { return rec.droppedLines() })
}

func (c *collector) addRequestSeries(cfg config.Worker) {
	add(c, "trtllm_prompt_tokens_total", "Prompt tokens.", c.labels, func(s *stats) int64 { return s.PromptTokens })
	add(c, "trtllm_prompt_cached_tokens_total", "Prompt tokens found in the cache.", c.labels, func(s *stats) int64 { return s.CachedTokens })
	add(c, "trtllm_num_requests_completed_total", "Requests that the engine finished.", c.labels, func(s *stats) int64 { return s.Finished })
	add(c, "trtllm_num_requests_running", "Requests that are running.", c.labels, func(s *stats) int { return s.Running })
	add(c, "trtllm_num_requests_waiting", "Requests that are queued.", c.labels, func(s *stats) int { return s.Waiting })
	add(c, "trtllm_num_paused_requests", "Queued requests that had begun.", c.labels, func(s *stats) int { return s.Paused })
	add(c, "trtllm_max_num_active_requests", "The most requests that can run.", c.labels, func(s *stats) int { return s.MaxSequences })
	add(c, "trtllm_max_batch_size_static", "The option max_batch_size.", c.labels, func(*stats) int { return cfg.MaxBatchSize })
}

func (c *collector) addStepSeries() {
	add(c, "trtllm_max_batch_size_runtime", "The most sequences in a step.", c.labels, func(s *stats) int { return s.MaxSequences })
	add(c, "trtllm_max_num_tokens_runtime", "The most tokens in a step.", c.labels, func(s *stats) int { return s.MaxRows })
	add(c, "trtllm_num_context_requests", "Prompts in the running step.", c.labels, func(s *stats) int { return s.Batch.ContextSequences })
	add(c, "trtllm_num_generation_requests", "Sequences that decode in the running step.", c.labels, func(s *stats) int { return s.Batch.GenerationSequences })
	add(c, "trtllm_num_scheduled_requests", "Sequences in the running step.", c.labels, func(s *stats) int { return s.Batch.Sequences() })
	add(c, "trtllm_total_context_tokens", "Prompt tokens in the running step.", c.labels, func(s *stats) int { return s.Batch.ContextTokens })
	add(c, "trtllm_prefill_batch_occupancy", "Prompts in the running step, over the most requests that can run.", c.labels,
		func(s *stats) float64 { return share(s.Batch.ContextSequences, s.MaxSequences) })
	add(c, "trtllm_avg_decoded_tokens_per_iter", "Tokens that a decoding sequence gains in the running step.", c.labels, decodedPerStep)
	add(c, "trtllm_iteration_latency_seconds", "How long the latest step took.", c.labels, func(s *stats) float64 { return s.LastStep.Seconds() })
}

func (c *collector) addCacheSeries(cfg config.Worker) {
	const prefix = "trtllm_kv_cache_"
	add(c, prefix+"max_blocks", "Blocks in the KV cache.", c.labels, func(s *stats) int { return s.Blocks })
	add(c, prefix+"used_blocks", "Blocks owned by a sequence or a hold.", c.labels, func(s *stats) int { return s.PinnedBlocks })
	add(c, prefix+"free_blocks", "Blocks that are empty or only kept for reuse.", c.labels, func(s *stats) int { return s.Blocks - s.PinnedBlocks })
	add(c, prefix+"utilization", "Used blocks over all blocks.", c.labels, func(s *stats) float64 { return share(s.PinnedBlocks, s.Blocks) })
	add(c, prefix+"tokens_per_block", "Tokens in a block.", c.labels, func(*stats) int { return cfg.KVCache.TokensPerBlock })
	add(c, prefix+"hit_rate", "Reused blocks over reused and missed ones.", c.labels, func(s *stats) float64 { return s.Taken.HitRate() })
	// TensorRT-LLM counts these twice: from running totals, and from each iteration's.
	for _, name := range []string{prefix, prefix + "iter_"} {
		add(c, name+"reused_blocks_total", "Blocks of prompts that were cached, whole or in part.", c.labels, func(s *stats) int64 { return s.Taken.Reused })
		add(c, name+"missed_blocks_total", "Blocks of prompts that were not cached.", c.labels, func(s *stats) int64 { return s.Taken.Missed })
	}
	add(c, prefix+"iter_full_reused_blocks_total", "Blocks of prompts that were cached whole.", c.labels, func(s *stats) int64 { return s.Taken.Reused - s.PartlyReused })
	add(c, prefix+"iter_partial_reused_blocks_total", "Blocks of prompts whose start was cached.", c.labels, func(s *stats) int64 { return s.PartlyReused })
	add(c, prefix+"iter_reuse_rate", "The hit rate of the latest step that finished a prompt.", c.labels, func(s *stats) float64 { return s.LastPrompts.HitRate() })
	add(c, prefix+"gen_alloc_blocks_total", "Blocks begun by a generated token.", c.labels, func(s *stats) int64 { return s.GenerationBlocks })
	add(c, prefix+"intra_device_copy_bytes_total", "KV copied from one block to another.", c.labels, func(s *stats) int64 { return s.CopiedBytes })
	add(c, "trtllm_cpu_memory_usage_bytes", "The size of the KV cache, which is in main memory.", c.labels, func(s *stats) int64 { return s.CacheBytes })
}

// share is 0 when whole is.
func share(part, whole int) float64 { return float64(part) / float64(max(whole, 1)) }

// add tells a counter from a gauge by Prometheus's naming rule.
func add[T int | int64 | float64](c *collector, name, help string, labels prometheus.Labels, value func(*stats) T) {
	kind := prometheus.GaugeValue
	if strings.HasSuffix(name, "_total") {
		kind = prometheus.CounterValue
	}
	c.series = append(c.series, series{prometheus.NewDesc(name, help, nil, labels), kind, func(s *stats) float64 { return float64(value(s)) }})
}

// Describe names no series, since the labels of some are known only once the model is loaded.
func (c *collector) Describe(chan<- *prometheus.Desc) {}

func (c *collector) Collect(out chan<- prometheus.Metric) {
	var now stats
	var transfers engine.TransferStats
	if loaded := c.service(); loaded != nil {
		now, transfers = loaded.engine.Stats(), loaded.engine.Transfers()
		c.collectInfo(out, loaded)
		collectStatus(out, loaded.status())
	}
	for _, s := range c.series {
		out <- prometheus.MustNewConstMetric(s.description, s.kind, s.value(&now))
	}
	out <- c.prefillSizes(&now)
	collectTransfers(out, transfers)
}

// transports are the values of the label of that name.
var transports = []string{transfer.TCP, "shm", "ucx", "nixl", "mpi"}

var (
	receivedSeries = prometheus.NewDesc("baton_kv_received_bytes_total", "KV taken in from other workers.", []string{"transport"}, nil)
	failedSeries   = prometheus.NewDesc("baton_kv_transfer_failures_total", "Hand-overs to this worker that failed.", []string{"reason"}, nil)
	refusedSeries  = prometheus.NewDesc("baton_kv_transfer_refusals_total", "Requests for this worker's KV that it refused.", []string{"reason"}, nil)
)

func collectTransfers(out chan<- prometheus.Metric, s engine.TransferStats) {
	for _, transport := range transports {
		out <- prometheus.MustNewConstMetric(receivedSeries, prometheus.CounterValue, float64(s.Received[transport]), transport)
	}
	for _, reason := range transfer.Reasons {
		out <- prometheus.MustNewConstMetric(failedSeries, prometheus.CounterValue, float64(s.Failed[reason]), string(reason))
		out <- prometheus.MustNewConstMetric(refusedSeries, prometheus.CounterValue, float64(s.Refused[reason]), string(reason))
	}
}

var (
	queuedSeries = prometheus.NewDesc("baton_worker_queued_requests", "Requests that wait for their first token.", nil, nil)
	stateSeries  = prometheus.NewDesc("baton_worker_state", "The worker's role now, and whether it is draining.", []string{"role", "draining"}, nil)
)

func collectStatus(out chan<- prometheus.Metric, status api.Status) {
	out <- prometheus.MustNewConstMetric(queuedSeries, prometheus.GaugeValue, float64(status.Queued))
	out <- prometheus.MustNewConstMetric(stateSeries, prometheus.GaugeValue, 1, status.Role, strconv.FormatBool(status.Draining))
}

func (c *collector) prefillSizes(s *stats) prometheus.Metric {
	const lowest, highest = 6, 15 // TensorRT-LLM's buckets, as powers of two
	buckets, steps := map[float64]uint64{}, uint64(0)
	for power, count := range s.PrefillSteps {
		if steps += uint64(count); power >= lowest && power <= highest {
			buckets[float64(int(1)<<power)] = steps
		}
	}
	description := prometheus.NewDesc("trtllm_prefill_batch_tokens", "Prompt tokens in each step that had any.", nil, c.labels)
	return prometheus.MustNewConstHistogram(description, steps, float64(s.ContextTokens), buckets)
}

func (c *collector) collectInfo(out chan<- prometheus.Metric, s *service) {
	info := func(name, help string, shared prometheus.Labels, facts map[string]any) {
		var names, values []string
		for fact, value := range facts {
			names, values = append(names, fact), append(values, strings.ToValidUTF8(fmt.Sprint(value), "\uFFFD"))
		}
		out <- prometheus.MustNewConstMetric(prometheus.NewDesc(name, help, names, shared), prometheus.GaugeValue, 1, values...)
	}
	device, cache := s.model.Device.Info(), &s.cfg.KVCache
	info("baton_worker_info", "What computes. Workers with equal kernels and numerics give equal bits.", nil,
		map[string]any{"kernels": device.Kernels, "numerics": device.Numerics, "version": version.String()})
	info("trtllm_model_config_info", "The model.", c.labels, map[string]any{
		"model": s.cfg.Model, "served_model_name": s.name, "dtype": s.cfg.DType, "quantization": "none",
		"max_model_len": s.engine.Limits().MaxSeqLen, "gpu_type": "none",
	})
	info("trtllm_parallel_config_info", "The worker's ranks.", c.labels, map[string]any{
		"tensor_parallel_size": s.model.Shard.Tensor, "pipeline_parallel_size": s.model.Shard.Pipeline,
		"context_parallel_size": 1, "expert_parallel_size": 1, "gpu_count": 0,
	})
	if drafts := s.cfg.Speculative; drafts.Enabled() {
		info("trtllm_speculative_config_info", "The drafter.", c.labels, map[string]any{
			"spec_enabled": true, "spec_method": drafts.DecodingType, "spec_num_tokens": drafts.DraftLen(), "spec_draft_model": drafts.Checkpoint(),
		})
	}
	info("trtllm_kv_cache_config_info", "The KV cache's options.", c.labels, map[string]any{
		"enable_block_reuse": cache.EnableBlockReuse, "enable_partial_reuse": cache.EnablePartialReuse,
		"free_gpu_memory_fraction": cache.MemoryFraction(), "cache_dtype": "bfloat16",
	})
}
