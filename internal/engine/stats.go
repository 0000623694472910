package engine

import (
	"sync/atomic"
	"time"

	"baton/internal/engine/speculate"
	"baton/internal/model"
	"baton/internal/telemetry"
)

// PrefillSizes covers the rows that any step can have.
const PrefillSizes = 17

const _ = uint(1<<(PrefillSizes-1) - model.MaxRows) // does not compile otherwise

// Counters only grow.
type Counters struct {
	ReceivedBytes int64 // KV of hand-overs that succeeded
	Recomputed    int64 // hand-overs that failed
	HoldsExpired  int64
	Preemptions   int64
	SlowReaders   int64 // times that a request was paused for its reader

	PromptTokens, CachedTokens, GeneratedTokens int64

	Taken            telemetry.BlockCounts
	PartlyReused     int64 // of Taken.Reused
	GenerationBlocks int64 // begun by a generated token
	CopiedBytes      int64 // from one block to another

	Started, Finished int64         // requests
	QueueTime         time.Duration // of those that have started
	Steps             int64
	StepTime          time.Duration
	ContextTokens     int64
	// Drafted[i] and Accepted[i] count the tokens at place i of a draft.
	Drafted, Accepted [speculate.MaxDraft]int64
	// PrefillSteps[i] counts the steps whose context tokens were over 2^(i-1), and at most 2^i.
	PrefillSteps [PrefillSizes]int64
}

// Stats is the engine's state at one moment.
type Stats struct {
	Counters
	MaxSequences, MaxRows int // in a step
	CacheBytes            int64
	Blocks                int
	PinnedBlocks          int // owned by a sequence or a hold
	Holds                 int
	Running, Waiting      int
	Paused                int   // of those waiting
	Batch                 Batch // of the step that is running
	LastStep              time.Duration
	LastDecoded           Batch                 // the latest step that ran with a drafter and had sequences decoding
	LastPrompts           telemetry.BlockCounts // of the latest step that finished any
}

// Stats returns the engine's state.
func (e *Engine) Stats() Stats {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.stats()
}

func (e *Engine) stats() Stats {
	stats := Stats{
		Counters:     e.counters,
		Blocks:       e.team.blocks * len(e.pool),
		PinnedBlocks: e.pool.Pinned(),
		Holds:        e.holds.unclaimed.Len() + len(e.holds.sending),
		Running:      e.scheduler.Admitted(),
		Waiting:      e.scheduler.Waiting(),
		Paused:       e.scheduler.Paused(),
		Batch:        e.batch,
		LastStep:     e.lastStep,
		LastDecoded:  e.drafting.last,
		LastPrompts:  e.history.prompts,
	}
	policy := e.scheduler.Policy()
	stats.MaxSequences, stats.MaxRows = policy.Sequences, policy.Rows
	stats.CacheBytes = e.team.cacheBytes
	stats.Preemptions = e.scheduler.Preemptions()
	stats.Taken.Allocated, stats.Taken.New = e.pool.Taken().All, e.pool.Taken().New
	return stats
}

// Healthy returns an error if the engine can serve no more. Like Stalled, it waits for no lock.
func (e *Engine) Healthy() error {
	if e.ctx.Err() != nil {
		return ErrClosed
	}
	return nil
}

// Stalled is how long the engine has been in a step without finishing a layer, or has
// waited for a silent rank: a hand-over that such a rank holds up never leads to a step.
func (e *Engine) Stalled() (stalled time.Duration) {
	if e.team.world != nil {
		stalled = e.team.world.Silence()
	}
	if e.progress.stepping.Load() {
		stalled = max(stalled, e.progress.since(&e.progress.layer))
	}
	return stalled
}

// progress is when the engine last got something done.
type progress struct {
	origin          time.Time
	layer, handOver atomic.Int64 // nanoseconds after origin
	stepping        atomic.Bool
	receiving       atomic.Int32 // hand-overs that have room, and their own deadlines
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
func (p *progress) age() time.Duration {
	if p.receiving.Load() > 0 {
		return 0
	}
	return min(p.since(&p.layer), p.since(&p.handOver))
}
