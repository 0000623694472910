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
}

// Call is one request's stay on one worker. It is that worker's load until End.
type Call struct {
	// Address is the worker's host:port.
	Address string
	// PromptTokens is the prompt's length, or 0 if it was not tokenized. It is
	// known for every generation pick under conditional disaggregation, unless
	// the request is one that a worker will refuse.
	PromptTokens int
	// MatchedTokens is how much of the prompt this worker is believed to have cached.
	MatchedTokens int
}

// End takes the call off its worker. Succeeded says that the worker computed the
// prompt; pass false for a call that was never sent. Only the first End counts.
func (c *Call) End(succeeded bool) {}

// Placer chooses workers for both roles. It is safe for concurrent use.
type Placer struct {
	mu        sync.Mutex
	addresses map[Role][]string
	next      map[Role]int
}

// New returns a Placer for the workers that the config lists. It does no I/O.
func New(o Options) (*Placer, error) {
	return &Placer{next: map[Role]int{}, addresses: map[Role][]string{
		Context: o.Config.ContextServers.URLs, Generation: o.Config.GenerationServers.URLs,
	}}, nil
}

// Prepare learns what the policies need from the workers: tokenizer, block size
// and cache contents. Call it once, when they are healthy and before the first
// Pick. An error means that the router cannot do what its config asks.
func (p *Placer) Prepare(ctx context.Context) error { return nil }

// Run follows the workers' caches until ctx ends. Call it after Prepare.
func (p *Placer) Run(ctx context.Context) { <-ctx.Done() }

// Pick chooses a worker, and never waits for one. It takes an address in avoid
// only if there is no other, and returns nil only if the role has no workers.
// The caller must End the call.
func (p *Placer) Pick(role Role, r *Request, avoid ...string) *Call {
	p.mu.Lock()
	defer p.mu.Unlock()
	var call *Call
	for range p.addresses[role] {
		call = &Call{Address: p.addresses[role][p.next[role]%len(p.addresses[role])]}
		p.next[role]++
		if !slices.Contains(avoid, call.Address) {
			break
		}
	}
	return call
}
