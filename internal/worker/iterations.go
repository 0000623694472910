package worker

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"sync"
	"time"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/engine"
	"baton/internal/idle"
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
			idle.For(ctx, logInterval)
			continue
		}
		next = step.Steps + 1
		log.Info("iteration", "iter", step.Steps, "took", step.LastStep, "context_requests", step.Batch.ContextSequences,
			"context_tokens", step.Batch.ContextTokens, "generation_requests", step.Batch.GenerationSequences,
			"waiting", step.Waiting, "used_blocks", step.PinnedBlocks)
	}
}
