package worker

import (
	"cmp"
	"slices"

	"baton/internal/config"
	"baton/internal/engine"
	"baton/internal/telemetry"
)

// iterationStats has TensorRT-LLM's keys. Those of GPUs and of its tuner are 0, and its other objects null.
type iterationStats struct {
	Timestamp        string  `json:"timestamp"`
	Number           int64   `json:"iter"`
	Latency          float64 `json:"iterLatencyMS"`
	QueueLatency     float64 `json:"newActiveRequestsQueueLatencyMS"`
	Started          int64   `json:"numNewActiveRequests"`
	Active           int     `json:"numActiveRequests"`
	Queued           int     `json:"numQueuedRequests"`
	Completed        int64   `json:"numCompletedRequests"`
	MaxActive        int     `json:"maxNumActiveRequests"`
	MaxBatchStatic   int     `json:"maxBatchSizeStatic"`
	MaxBatchTuned    int     `json:"maxBatchSizeTunerRecommended"`
	MaxBatchRuntime  int     `json:"maxBatchSizeRuntime"`
	MaxTokensStatic  int     `json:"maxNumTokensStatic"`
	MaxTokensTuned   int     `json:"maxNumTokensTunerRecommended"`
	MaxTokensRuntime int     `json:"maxNumTokensRuntime"`
	GPUMemory        int     `json:"gpuMemUsage"`
	CPUMemory        int64   `json:"cpuMemUsage"`
	PinnedMemory     int     `json:"pinnedMemUsage"`

	Cache       cacheStats     `json:"kvCacheStats"`
	Batch       batchStats     `json:"inflightBatchingStats"`
	StaticBatch *struct{}      `json:"staticBatchingStats"`
	Speculation *draftStats    `json:"specDecodingStats"`
	Requests    []requestStats `json:"requestStats,omitzero"`
}

type cacheStats struct {
	Blocks         int     `json:"maxNumBlocks"`
	Free           int     `json:"freeNumBlocks"`
	Used           int     `json:"usedNumBlocks"`
	TokensPerBlock int     `json:"tokensPerBlock"`
	Allocated      int64   `json:"allocTotalBlocks"`
	New            int64   `json:"allocNewBlocks"`
	Reused         int64   `json:"reusedBlocks"`
	Missed         int64   `json:"missedBlocks"`
	HitRate        float64 `json:"cacheHitRate"`
}

type batchStats struct {
	Scheduled     int     `json:"numScheduledRequests"`
	Context       int     `json:"numContextRequests"`
	Generation    int     `json:"numGenRequests"`
	Paused        int     `json:"numPausedRequests"`
	ContextTokens int     `json:"numCtxTokens"`
	MicroBatch    int     `json:"microBatchId"`
	Decoded       float64 `json:"avgNumDecodedTokensPerIter"`
}

type requestStats struct {
	ID        int64          `json:"id"`
	Stage     string         `json:"stage"`
	Computed  int            `json:"contextPrefillPosition"`
	Generated int            `json:"numGeneratedTokens"`
	Decoded   float64        `json:"avgNumDecodedTokensPerIter"`
	Scheduled bool           `json:"scheduled"`
	Paused    bool           `json:"paused"`
	Transfer  *transferStats `json:"disServingStats"`
	Allocated int64          `json:"allocTotalBlocksPerRequest"`
	New       int64          `json:"allocNewBlocksPerRequest"`
	Reused    int64          `json:"reusedBlocksPerRequest"`
	Missed    int64          `json:"missedBlocksPerRequest"`
	HitRate   float64        `json:"kvCacheHitRatePerRequest"`
}

type transferStats struct {
	Took  float64 `json:"kvCacheTransferMS"`
	Bytes int64   `json:"kvCacheSize"`
}

func describeIteration(step *engine.Iteration, cfg config.Worker) iterationStats {
	out := iterationStats{
		Timestamp: step.End.UTC().Format("01-02-2006 15:04:05.000000"), Number: step.Steps, Latency: telemetry.Milliseconds(step.LastStep),
		QueueLatency: telemetry.Milliseconds(step.Queued), Started: step.NewlyStarted, Completed: step.NewlyFinished,
		Active: step.Running, Queued: step.Waiting, MaxActive: step.MaxSequences, CPUMemory: step.CacheBytes,
		MaxBatchStatic: cfg.MaxBatchSize, MaxBatchRuntime: step.MaxSequences, MaxTokensStatic: cfg.MaxNumTokens, MaxTokensRuntime: step.MaxRows,
		Cache: cacheStats{
			Blocks: step.Blocks, Free: step.Blocks - step.PinnedBlocks, Used: step.PinnedBlocks, TokensPerBlock: cfg.KVCache.TokensPerBlock,
			Allocated: step.Taken.Allocated, New: step.Taken.New, Reused: step.Taken.Reused, Missed: step.Taken.Missed, HitRate: step.Taken.HitRate(),
		},
		Batch: batchStats{
			Scheduled: step.Batch.Sequences(), Context: step.Batch.ContextSequences, Generation: step.Batch.GenerationSequences,
			Paused: step.Paused, ContextTokens: step.Batch.ContextTokens, Decoded: decodedPerStep(&step.Stats),
		},
	}
	if cfg.Speculative.Enabled() {
		out.Speculation = describeDrafts(step)
	}
	for i := range step.Requests {
		out.Requests = append(out.Requests, describeRequest(&step.Requests[i]))
	}
	slices.SortFunc(out.Requests, func(a, b requestStats) int { return cmp.Compare(a.ID, b.ID) })
	return out
}

func describeRequest(r *engine.RequestState) requestStats {
	t := &r.Timeline
	out := requestStats{
		ID: r.ID, Stage: stageOf(r), Computed: r.Computed, Generated: t.OutputTokens, Decoded: share(t.OutputTokens, t.OutputTokens-t.AcceptedTokens),
		Scheduled: r.Scheduled, Paused: r.Paused,
		Allocated: t.Blocks.Allocated, New: t.Blocks.New, Reused: t.Blocks.Reused, Missed: t.Blocks.Missed, HitRate: t.Blocks.HitRate(),
	}
	if !t.TransferEnd.IsZero() {
		out.Transfer = &transferStats{telemetry.Milliseconds(t.TransferEnd.Sub(t.TransferStart)), t.KVBytes}
	}
	return out
}

func stageOf(r *engine.RequestState) string {
	switch {
	case r.Finished:
		return "GENERATION_COMPLETE"
	case !r.Timeline.FirstToken.IsZero():
		return "GENERATION_IN_PROGRESS"
	case !r.Timeline.FirstScheduled.IsZero():
		return "CONTEXT_IN_PROGRESS"
	}
	return "QUEUED"
}
