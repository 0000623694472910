package placement

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"strconv"
	"sync"
	"syscall"
	"time"

	"baton/internal/config"
	"baton/internal/idle"
	"baton/internal/router/kvevents"
	"baton/internal/router/policy"
)

const (
	// describeInterval catches a restart with other flags that no poll has seen.
	describeInterval = 30 * time.Second
	// surveyTimeout is short, since an old load is of no use.
	surveyTimeout = 5 * time.Second
)

// surveyor asks one kind of engine about itself.
type surveyor interface {
	layout(ctx context.Context) (layout, error)
	// loads returns one for each rank, or none if the worker does not tell.
	loads(ctx context.Context) ([]rankLoad, error)
}

// engine is the tracker of a vLLM or SGLang worker.
type engine struct {
	want
	placer   *Placer
	address  string
	surveyor surveyor
	counters counters
	log      *slog.Logger

	layout          layout
	described, aged time.Time
	failing         bool
	feeds           []*feed // by rank; nil where there are no events

	mu      sync.Mutex
	ranks   []*cache
	retired bool
}

func isEngine(c config.Disagg) bool {
	return c.Dialect == config.DialectVLLM || c.Dialect == config.DialectSGLang
}

func newEngine(p *Placer, address string, w want) *engine {
	worker := peer{address, p.options.RoundTrip}
	e := &engine{want: w, placer: p, address: address, surveyor: vllm{worker}, log: p.options.Log.With("worker", address), aged: time.Now()}
	if p.options.Config.Dialect == config.DialectSGLang {
		e.surveyor = &sglang{peer: worker}
	}
	if w.caches {
		e.counters = p.metrics.countersOf(address)
	}
	e.replaceCaches(layout{ranks: make([]ports, max(w.servers.DataParallelSize, 1))})
	return e
}

func (e *engine) interest() interest { return e.want.interest }

// wake does nothing, since events come by themselves.
func (e *engine) wake() {}

func (e *engine) caches() []*cache {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.ranks
}

func (e *engine) retire() {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.retired = true
	for _, c := range e.ranks {
		c.retire()
	}
}

func (e *engine) begin(ctx context.Context) { e.poll(ctx) }

func (e *engine) run(ctx context.Context) {
	if e.described.IsZero() {
		e.poll(ctx)
	}
	for ctx.Err() == nil {
		e.runLayout(ctx)
	}
}

// runLayout follows the events and polls the worker, until its layout changes.
func (e *engine) runLayout(ctx context.Context) {
	var all sync.WaitGroup
	defer all.Wait()
	following, stop := context.WithCancel(ctx)
	defer stop()
	for rank, f := range e.feeds {
		if f != nil {
			publisher := e.publisher(e.layout.ranks[rank])
			all.Go(func() { kvevents.Follow(following, publisher, f) })
		}
	}
	for changed := false; !changed; changed = e.poll(ctx) {
		if !idle.For(ctx, pollInterval) {
			return
		}
		e.age()
	}
}

// publisher takes only ports from a worker's word, so the router dials no host that is not listed.
func (e *engine) publisher(at ports) kvevents.Publisher {
	host, _, _ := net.SplitHostPort(e.address) // the config has checked it
	p := kvevents.Publisher{Events: net.JoinHostPort(host, strconv.Itoa(at.events)), Dial: e.placer.dial}
	if at.replay != 0 {
		p.Replay = net.JoinHostPort(host, strconv.Itoa(at.replay))
	}
	return p
}

// age drops the guesses that events have had time to confirm. If some events were missed, guesses are all that is known of those.
func (e *engine) age() {
	due := time.Since(e.aged) >= guessAge
	if due {
		e.aged = time.Now()
	}
	for _, f := range e.feeds {
		if f != nil && f.reached.Load() && (due || f.whole.Load()) {
			f.cache.edit((*policy.Index).Age)
		}
	}
}

// poll reports whether the layout has changed.
func (e *engine) poll(ctx context.Context) (changed bool) {
	asking, cancel := context.WithTimeout(ctx, surveyTimeout)
	defer cancel()
	var err error
	if e.failing || time.Since(e.described) >= describeInterval {
		changed, err = e.describe(asking)
	}
	if e.loads {
		err = errors.Join(err, e.readLoads(asking))
	}
	if ctx.Err() == nil {
		e.note(err)
	}
	return changed
}

func (e *engine) note(err error) {
	if err != nil && !e.failing {
		e.log.Warn("cannot read a worker's ranks or load, and will keep trying", "cause", err)
	}
	if e.failing = err != nil; !errors.Is(err, syscall.ECONNREFUSED) {
		return
	}
	for rank, c := range e.caches() {
		if e.feeds[rank] == nil { // it has stopped, and no event will say so
			c.reset(nil)
		}
	}
}

func (e *engine) readLoads(ctx context.Context) error {
	caches := e.caches()
	for _, c := range caches {
		c.beginPoll()
	}
	loads, err := e.surveyor.loads(ctx)
	for rank, c := range caches {
		if len(loads) == len(caches) {
			c.report(&loads[rank])
		} else {
			c.report(nil)
		}
	}
	return err
}
