package worker

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/engine"
	"baton/internal/telemetry"
)

// iterationsPath gives out, and forgets, the statistics of the engine's steps.
const iterationsPath = "/metrics"

// logBacklog is how many steps the log may fall behind before it skips some.
const logBacklog = 4096

// logInterval is how often the log catches up. Waking it for each step would slow the step loop.
const logInterval = 50 * time.Millisecond

// servedIterations is the most steps that iterationsPath gives.
func servedIterations(cfg config.Worker) int {
	if !cfg.EnableIterPerfStats {
		return 0
	}
	return min(cfg.MaxStatsLen, cmp.Or(cfg.IterStatsMaxIterations, cfg.MaxStatsLen))
}

func keptIterations(cfg config.Worker) int {
	if cfg.PrintIterLog {
		return max(servedIterations(cfg), logBacklog)
	}
	return servedIterations(cfg)
}

// iterationCursor is the newest step that has been given out.
type iterationCursor struct {
	mu   sync.Mutex
	read int64
}

// advance claims the unread steps up to latest, but no more than limit, and returns the first.
func (c *iterationCursor) advance(latest, limit int64) int64 {
	c.mu.Lock()
	defer c.mu.Unlock()
	first := max(c.read, latest-limit) + 1
	c.read = max(c.read, latest)
	return first
}

func drainIterations(s *service, to *api.Responder, _ *http.Request) error {
	latest := s.engine.Stats().Steps
	var all []iterationStats
	for next := s.iterations.advance(latest, int64(servedIterations(s.cfg))); next <= latest; {
		step, ok := s.engine.Iteration(next)
		if !ok || step.Steps > latest {
			break // the rest were overwritten meanwhile
		}
		if limit := int64(s.cfg.RequestStatsMaxIterations); limit > 0 && step.Steps <= latest-limit {
			step.Requests = nil
		}
		all, next = append(all, describeIteration(&step, s.cfg)), step.Steps+1
	}
	return to.Answer(all)
}

// logIterations runs beside the step loop, so that a slow log holds up no step.
func logIterations(ctx context.Context, e *engine.Engine, log *slog.Logger) {
	for next := int64(1); ctx.Err() == nil; {
		step, ok := e.Iteration(next)
		if !ok {
			select {
			case <-time.After(logInterval):
			case <-ctx.Done():
			}
			continue
		}
		next = step.Steps + 1
		log.Info("iteration", "iter", step.Steps, "took", step.LastStep, "context_requests", step.Batch.ContextSequences,
			"context_tokens", step.Batch.ContextTokens, "generation_requests", step.Batch.GenerationSequences,
			"waiting", step.Waiting, "used_blocks", step.PinnedBlocks)
	}
}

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
