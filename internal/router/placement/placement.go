// Package placement chooses the worker for each leg of a request. It holds all
// that a policy may not: the locks, the live calls, the tokenizer, and the
// polling that follows each worker's cache. The rules are left to package policy.
package placement

import (
	"context"
	"log/slog"
	"net/http"
	"slices"
	"sync"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"baton/internal/api"
	"baton/internal/config"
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
	// Body is the client's JSON, with one prompt and not a list of them.
	Body []byte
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
	metrics             *metrics
	context, generation *group
	followers           []*follower // one for an address, even if it plays both roles
	language            *language   // nil if none is needed, or there is none
}

// New returns a Placer for the workers that the config lists. It does no I/O.
func New(o Options) (*Placer, error) {
	p := &Placer{options: o, metrics: newMetrics(o.Metrics)}
	var err error
	if p.context, err = p.newGroup(Context, o.Config.ContextServers); err != nil {
		return nil, err
	}
	if p.generation, err = p.newGroup(Generation, o.Config.GenerationServers); err != nil {
		return nil, err
	}
	return p, nil
}

// follow returns the follower of the worker at an address.
func (p *Placer) follow(address string, tokensPerBlock int) *follower {
	if i := slices.IndexFunc(p.followers, func(f *follower) bool { return f.address == address }); i >= 0 {
		return p.followers[i]
	}
	f := newFollower(peer{address, p.options.RoundTrip}, tokensPerBlock, p.metrics, p.options.Log)
	p.followers = append(p.followers, f)
	return f
}

// Prepare learns what the policies need from the workers: tokenizer, block size
// and cache contents. Call it once, when they are healthy and before the first
// Pick. An error means that the router cannot do what its config asks.
func (p *Placer) Prepare(ctx context.Context) error {
	p.eachFollower(ctx, (*follower).begin)
	return p.prepareLanguage(ctx)
}

// Run follows the workers' caches until ctx ends. Call it after Prepare.
func (p *Placer) Run(ctx context.Context) {
	p.eachFollower(ctx, (*follower).run)
	<-ctx.Done()
}

func (p *Placer) eachFollower(ctx context.Context, do func(*follower, context.Context)) {
	var all sync.WaitGroup
	for _, f := range p.followers {
		all.Go(func() { do(f, ctx) })
	}
	all.Wait()
}

func (p *Placer) group(role Role) *group {
	if role == Generation {
		return p.generation
	}
	return p.context
}

// Requests is the number of live calls on a worker that the config lists.
func (p *Placer) Requests(role Role, address string) int {
	g := p.group(role)
	return g.requests(g.members[slices.Index(g.servers.URLs, address)])
}

// Pick chooses a worker, and never waits for one. It takes an address in avoid
// only if there is no other, and returns nil only if the role has no workers.
// The caller must End the call.
func (p *Placer) Pick(role Role, r *Request, avoid ...string) *Call {
	g := p.group(role)
	if len(g.members) == 0 {
		return nil
	}
	return g.pick(g.question(r, p.language), avoid)
}
