// Package placement chooses the worker for each leg of a request. It holds all
// that a policy may not: the locks, the live calls, the tokenizer, and the
// following of each worker's cache and load. The rules are left to package policy.
package placement

import (
	"context"
	"log/slog"
	"net"
	"net/http"
	"sync"
	"sync/atomic"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/router/kvevents"
)

// Role is the part that a worker plays in a request.
type Role string

// The roles, as logs and metrics spell them.
const (
	Context    Role = "context"
	Generation Role = "generation"
)

// Options are what a Placer needs. All are required.
type Options struct {
	Config config.Disagg
	// RoundTrip calls a worker, as an http.Transport does. The request carries its own deadline.
	RoundTrip func(*http.Request) (*http.Response, error)
	// FetchTokenizer returns the folder that holds the tokenizer with this Hugging
	// Face name. The name comes from Config, never from a client.
	FetchTokenizer func(ctx context.Context, name string) (dir string, err error)
	Metrics        prometheus.Registerer
	Log            *slog.Logger
}

// Request is one prompt on its way through the workers. Pass the same one to
// each Pick, one call at a time, so that it is tokenized only once.
type Request struct {
	Endpoint api.Endpoint
	// Object is the client's body. Of a list of prompts, only the first counts.
	Object api.Object
	// Conversation is the client's conversation id, or empty.
	Conversation string
	// Entered is the time that the workers' chat templates will see.
	Entered time.Time
	// PromptIDs may be set between picks, from a context worker's answer.
	PromptIDs []int32

	read *prompt
}

// Placer chooses workers for both roles. It is safe for concurrent use.
type Placer struct {
	options             Options
	dial                kvevents.Dialer
	metrics             *metrics
	context, generation *group
	language            atomic.Pointer[language] // nil if none is needed, or there is none
	atlas               atlas
	adapters            adapters

	mu       sync.Mutex
	listed   map[*group][]string
	trackers map[string]tracker // one for an address, even if it plays both roles
	changed  chan struct{}      // tells Run of other trackers
	spoken   map[string]string  // see SetLanguages
	respoken chan struct{}      // tells Run of other languages
}

// New returns a Placer without workers. It does no I/O.
func New(o Options) (*Placer, error) {
	p := &Placer{options: o, dial: new(net.Dialer).DialContext, changed: make(chan struct{}, 1), respoken: make(chan struct{}, 1)}
	var err error
	if p.context, err = p.newGroup(Context, o.Config.ContextServers); err != nil {
		return nil, err
	}
	if p.generation, err = p.newGroup(Generation, o.Config.GenerationServers); err != nil {
		return nil, err
	}
	p.metrics = newMetrics(p)
	return p, nil
}

// Prepare learns what the policies need from the workers: tokenizer, ranks, block size
// and cache contents. Call it once, when enough are healthy and before the first
// Pick. An error means that the router cannot do what its config asks.
func (p *Placer) Prepare(ctx context.Context) error {
	if err := p.prepareLanguage(ctx); err != nil {
		return err
	}
	var all sync.WaitGroup
	for _, t := range p.following() {
		all.Go(func() { t.begin(ctx) })
	}
	all.Wait()
	return nil
}

func (p *Placer) group(role Role) *group {
	if role == Generation {
		return p.generation
	}
	return p.context
}

// Requests is the number of live calls on a worker in one role.
func (p *Placer) Requests(role Role, address string) int {
	g := p.group(role)
	g.mu.Lock()
	defer g.mu.Unlock()
	if m := g.members[address]; m != nil {
		return m.calls()
	}
	return 0
}

// Pick chooses among the role's workers at some addresses, or among all if none is given,
// and never waits for one. It returns nil if there is no such worker. The caller must End the call.
func (p *Placer) Pick(role Role, r *Request, among ...string) *Call {
	g := p.group(role)
	places := g.among(among)
	if len(places) == 0 {
		return nil
	}
	call := g.pick(p.question(g, r, places), places)
	if g.caches {
		call.cache.sent(call.blocks)
	}
	return call
}
