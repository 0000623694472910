// Package engine runs requests on a model: it owns the step loop, the KV cache
// and both ends of the hand-over. It knows token ids, and nothing of text or HTTP.
package engine

import (
	"cmp"
	"context"
	"errors"
	"log/slog"
	"sync"
	"sync/atomic"
	"time"

	"baton/internal/device"
	"baton/internal/engine/scheduler"
	"baton/internal/engine/speculate"
	"baton/internal/idle"
	"baton/internal/kvcache"
	"baton/internal/model"
	"baton/internal/ranks"
	"baton/internal/transfer"
)

// ErrClosed ends the requests of an engine that is shutting down.
var ErrClosed = errors.New("the worker is shutting down")

// Options configure an engine. None but KVType and MaxWindows changes any answer.
type Options struct {
	MaxBatchSize   int // sequences in a step
	MaxNumTokens   int // rows in a step; without ChunkedPrefill, also the longest prompt
	MaxSeqLen      int // prompt plus output; 0, or more than the model's limit, is that limit
	ChunkedPrefill bool
	// See scheduler.Policy.
	Capacity                  scheduler.Capacity
	EqualProgress, Priorities bool

	// See kvcache.Options.
	BlockReuse, PartialReuse, CopyInUse bool
	TokensPerBlock                      int
	KVEvents                            int
	KVType                              device.KVType
	// MaxWindows narrows the layers' attention to that many positions. The list is repeated over the layers.
	MaxWindows []int
	// The smaller of the two that are set sizes the KV cache.
	MaxCacheTokens int   // in every layer; windows make that room go further
	MaxCacheBytes  int64 // of this rank

	// Speculation is for rank 0. The other ranks ignore it.
	Speculation speculate.Options

	// World is the other ranks, if the model is split. Each of them runs Follow.
	World *ranks.World

	// TransferTimeout is the lease of a hold, and the longest wait of a transfer.
	TransferTimeout time.Duration
	Transfer        transfer.Settings
	Fingerprint     transfer.Fingerprint
	Log             *slog.Logger

	// KeptIterations is how many steps Engine.Iteration can give, and IterationRequests adds their requests.
	KeptIterations    int
	IterationRequests bool
	// OnSent, if set, hears of each hand-over that this engine has given. It is called beside the step loop.
	OnSent func(Sent)
}

// Engine serves requests until it is closed. Its methods are safe for concurrent use.
type Engine struct {
	options Options
	limits  Limits
	model   *model.Model
	cache   device.Cache
	handOver
	team     team
	drafting drafting

	ctx        context.Context // ends on Close
	stop       context.CancelFunc
	goroutines sync.WaitGroup
	wake       chan struct{}
	progress   progress
	sampled    []device.Token // by the step that is running
	abandon    atomic.Bool    // nobody wants the step that is running

	// mu is never held during a step or any I/O, so a long step delays no
	// arrival, cancellation or transfer.
	mu        sync.Mutex
	pool      kvcache.Pools
	scheduler *scheduler.Scheduler
	flights   flights
	plan      *scheduler.Plan                 // that is being begun, or is running
	streams   map[*scheduler.Sequence]*Stream // of streams that are not closed
	holds     holds
	counters  Counters
	submitted int64
	batch     Batch // of the step that is running
	lastStep  time.Duration
	history   history
}

// New makes the KV cache and starts the step loop. The engine uses the model's
// device until Close returns.
func New(m *model.Model, options Options) (*Engine, error) {
	e, err := newEngine(m, options)
	if err != nil {
		return nil, err
	}
	e.goroutines.Go(e.loop)
	return e, nil
}

func newEngine(m *model.Model, options Options) (*Engine, error) {
	options.Log = cmp.Or(options.Log, slog.New(slog.DiscardHandler))
	options.MaxSeqLen = cmp.Or(options.MaxSeqLen, m.Config.MaxPositions)
	if options.MaxSeqLen > m.Config.MaxPositions {
		options.Log.Warn("max_seq_len is cut to the model's limit", "max_seq_len", options.MaxSeqLen, "limit", m.Config.MaxPositions)
		options.MaxSeqLen = m.Config.MaxPositions
	}
	team, cache, err := newCache(m, options)
	if drafter := options.Speculation.Drafter; err == nil && drafter != nil {
		err = drafter.Open(cache, team.blocks)
	}
	if err == nil {
		err = team.meet(transfer.Member{})
	}
	if err != nil {
		return nil, err
	}
	e := &Engine{
		options: options,
		model:   m,
		cache:   cache,
		wake:    make(chan struct{}, 1),
		streams: map[*scheduler.Sequence]*Stream{},
		team:    team,
		flights: flights{ring: make([]flight, m.Shard.Pipeline)},
		holds:   newHolds(options.TransferTimeout),
		history: newHistory(options),
	}
	e.drafting.speculator = speculate.New(options.Speculation, m.Config.Vocabulary, m.Config.ActiveWeights)
	e.openPools()
	e.plan = &e.flights.ring[0].plan
	e.progress.origin = time.Now()
	e.ctx, e.stop = context.WithCancel(team.context())
	whole := m.CacheLayout(options.TokensPerBlock)
	whole.Type, whole.Windows = cache.Layout.Type, cache.Layout.Windows
	e.openHandOver(whole, kvShard(m.Shard))
	m.OnStored = e.endpoint.Stored
	if team.world != nil {
		team.world.OnProgress(e.progress.noteLayer)
		team.world.OnNote(func(reason []byte) { e.endpoint.CountRefusal(transfer.Reason(reason)) })
	}
	return e, nil
}

// Close ends every request and transfer, and waits until the device is unused.
func (e *Engine) Close() {
	e.mu.Lock()
	e.stop()
	e.team.stop()
	e.abandon.Store(true)
	e.holds.stopTimer()
	e.mu.Unlock()
	e.goroutines.Wait()
}

// start runs job in the background, unless the engine is closed. The caller holds e.mu.
func (e *Engine) start(job func()) bool {
	if e.ctx.Err() != nil {
		return false
	}
	e.goroutines.Go(job)
	return true
}

// change runs f on the engine's state, and then acts on what the scheduler made of it.
func (e *Engine) change(f func()) {
	e.mu.Lock()
	defer e.mu.Unlock()
	f()
	e.dispatch()
	idle.Wake(e.wake)
}
