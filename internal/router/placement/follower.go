package placement

import (
	"cmp"
	"context"
	"log/slog"
	"net/http"
	"net/url"
	"strconv"
	"time"

	"baton/internal/api"
	"baton/internal/blockhash"
	"baton/internal/config"
	"baton/internal/idle"
	"baton/internal/router/policy"
)

const (
	// pollInterval catches what other routers' requests do to a cache.
	pollInterval = time.Second
	// pollRest lets the calls that end close together share one poll.
	pollRest = 10 * time.Millisecond
	// guessAge is how often guesses age when no poll can settle them. TensorRT-LLM
	// reports a block only once, so after a lost event they are all that is known.
	guessAge = 5 * time.Minute
	// maxBlockSize is the largest that the config allows.
	maxBlockSize = 1 << 16
)

// follower is the tracker of a Baton or TensorRT-LLM worker. One goroutine runs it, and
// picks only read the cache, so no request waits for an event.
type follower struct {
	peer
	need     interest
	cache    *cache
	wanted   chan struct{}
	counters counters
	log      *slog.Logger

	configuredSize int // 0 if the file gives none
	described      bool
	isBaton        bool
	failing        bool
	foreignHash    string // the worker's hash, if it is not ours
	aged           time.Time

	epoch string // of a Baton worker, with the event to ask for
	next  int64
	ranks map[int]*policy.Sequence // of any other, by attention_dp_rank
}

func newFollower(p *Placer, address string, w want) *follower {
	f := &follower{
		peer: peer{address, p.options.RoundTrip}, need: w.interest, wanted: make(chan struct{}, 1), log: p.options.Log.With("worker", address),
		counters: p.metrics.countersOf(address), configuredSize: configuredBlockSize(*w.servers), aged: time.Now(), ranks: map[int]*policy.Sequence{},
	}
	if f.isIdle() {
		f.cache = newCache(&p.atlas, byText, usualCapacity)
	} else {
		f.cache = newCache(&p.atlas, byBlockKey.of(cmp.Or(f.configuredSize, defaultBlockSize)), 0)
	}
	return f
}

// isIdle says that routing goes by text, of which the worker knows nothing.
func (f *follower) isIdle() bool { return f.need.index == config.IndexApproximate }

func (f *follower) interest() interest { return f.need }
func (f *follower) caches() []*cache   { return []*cache{f.cache} }
func (f *follower) retire()            { f.cache.retire() }

// wake asks for a poll that begins after now.
func (f *follower) wake() { idle.Wake(f.wanted) }

// begin learns what can be had at once. Draining can take seconds, so run does that.
func (f *follower) begin(ctx context.Context) {
	if f.isIdle() {
		return
	}
	err := f.describe(ctx)
	if err == nil && f.isBaton {
		err = f.update(ctx)
	}
	f.note(ctx, err)
}

func (f *follower) run(ctx context.Context) {
	for f.wake(); !f.isIdle(); {
		select {
		case <-ctx.Done():
			return
		case <-f.wanted:
		case <-time.After(pollInterval):
		}
		f.note(ctx, f.poll(ctx))
		if time.Since(f.aged) >= guessAge {
			f.age()
		}
		if !idle.For(ctx, pollRest) {
			return
		}
	}
}

func (f *follower) poll(ctx context.Context) error {
	if !f.described {
		if err := f.describe(ctx); err != nil {
			return err
		}
	}
	if f.isBaton {
		return f.update(ctx)
	}
	return f.drain(ctx)
}

// note logs only the first failure of a run of them.
func (f *follower) note(ctx context.Context, err error) {
	switch {
	case err != nil && !f.failing && ctx.Err() == nil:
		f.log.Warn("cannot follow a worker's cache, and will keep trying", "cause", err)
	case err == nil && f.failing:
		f.log.Info("following a worker's cache again")
	}
	if f.failing = err != nil; f.failing {
		f.described = false // another kind of worker may come up at this address
	}
}

func (f *follower) describe(ctx context.Context) error {
	info, isBaton, err := f.peer.describe(ctx)
	if err != nil {
		return err
	}
	f.described, f.isBaton = true, isBaton
	f.adoptBlockSize(info.TokensPerBlock)
	f.knowsHash(info.HashAlgorithm)
	return nil
}

// adoptBlockSize lets the worker's word win, since hashes of another size match nothing.
func (f *follower) adoptBlockSize(size int) {
	if size <= 0 || size > maxBlockSize || size == f.cache.naming().size() {
		return
	}
	f.cache.rename(byBlockKey.of(size))
	if f.configuredSize != 0 && size != f.configuredSize {
		f.log.Warn("tokens_per_block in the router's file differs from the worker's, which routing will use: make them agree, or leave it out",
			"in_file", f.configuredSize, "on_worker", size)
	}
}

// knowsHash reports whether a worker's events can be matched to prompts, and says once if not.
func (f *follower) knowsHash(name string) bool {
	if name == "" || name == blockhash.Algorithm {
		return true
	}
	if name != f.foreignHash {
		f.foreignHash = name
		f.log.Warn("a worker's KV events use a hash that Baton lacks, so only the requests routed there tell what it has cached: make it use "+blockhash.Algorithm,
			"hash_algo", name)
	}
	return false
}

func (f *follower) age() {
	f.cache.edit((*policy.Index).Age)
	f.aged = time.Now()
}

// update asks a Baton worker for what has changed. Its answer is the whole truth as
// of the question, so it settles every guess that was made before the poll began.
func (f *follower) update(ctx context.Context) error {
	query := url.Values{"epoch": {f.epoch}, "from": {strconv.FormatInt(f.next, 10)}}
	var update api.KVUpdate
	if _, err := f.call(ctx, http.MethodGet, api.KVEventsPath+"?"+query.Encode(), &update); err != nil {
		return err
	}
	f.adoptBlockSize(update.TokensPerBlock)
	f.cache.noReuse.Store(update.NoReuse)
	if update.Snapshot != nil {
		f.cache.reset(update.Snapshot)
		if update.Epoch == f.epoch {
			f.counters.gaps.Inc()
		} else if f.epoch != "" {
			f.counters.restarts.Inc()
		}
	}
	for _, event := range update.Events {
		f.cache.edit(func(index *policy.Index) {
			index.Store(event.Stored)
			index.Remove(event.Removed)
		})
	}
	f.epoch, f.next = update.Epoch, update.Next
	f.age()
	return nil
}
