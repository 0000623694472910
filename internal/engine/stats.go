package engine

import (
	"fmt"
	"sync/atomic"
	"time"
)

// Counters only grow.
type Counters struct {
	ReceivedBytes int64 // KV of hand-overs that succeeded
	Recomputed    int64 // hand-overs that failed
	HoldsExpired  int64
	Preemptions   int64

	PromptTokens, CachedTokens, GeneratedTokens int64
}

// Stats is the engine's state at one moment.
type Stats struct {
	Counters
	Blocks           int
	PinnedBlocks     int // owned by a sequence or a hold
	Holds            int
	Running, Waiting int
}

// Stats returns the engine's state.
func (e *Engine) Stats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	stats := Stats{
		Counters:     e.counters,
		Blocks:       e.limits.CacheTokens / e.options.TokensPerBlock,
		PinnedBlocks: e.pool.Pinned(),
		Holds:        e.holds.unclaimed.Len() + len(e.holds.sending),
		Running:      e.scheduler.Admitted(),
		Waiting:      e.scheduler.Waiting(),
	}
	stats.Preemptions = e.scheduler.Preemptions()
	return stats
}

// stallLimit is far longer than one layer of the largest model takes on a CPU.
const stallLimit = time.Minute

// Healthy returns an error if the engine is closed, or is stuck in a step.
func (e *Engine) Healthy() error {
	if e.ctx.Err() != nil {
		return ErrClosed
	}
	if e.progress.stepping.Load() && e.progress.since(&e.progress.layer) > stallLimit {
		return fmt.Errorf("the engine has not finished a layer for %s", stallLimit)
	}
	return nil
}

// progress is when the engine last got something done.
type progress struct {
	origin          time.Time
	layer, handOver atomic.Int64 // nanoseconds after origin
	stepping        atomic.Bool
}

func (p *progress) noteLayer() { p.layer.Store(int64(time.Since(p.origin))) }

func (p *progress) noteHandOver() { p.handOver.Store(int64(time.Since(p.origin))) }

func (p *progress) begin() {
	p.noteLayer()
	p.stepping.Store(true)
}

func (p *progress) end() { p.stepping.Store(false) }

func (p *progress) since(last *atomic.Int64) time.Duration {
	return time.Since(p.origin) - time.Duration(last.Load())
}

// age is the time since progress of any kind.
func (p *progress) age() time.Duration { return min(p.since(&p.layer), p.since(&p.handOver)) }
