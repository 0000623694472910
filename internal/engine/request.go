package engine

import (
	"errors"

	"baton/internal/device"
	"baton/internal/engine/scheduler"
	"baton/internal/kvcache"
	"baton/internal/transfer"
)

// Request is a prompt and how to continue it.
type Request struct {
	Prompt []int32
	// Choices continue the prompt independently, and share its KV. Zero is one.
	Choices int
	// MaxTokens is cut to what max_seq_len leaves. Zero is as many as fit.
	MaxTokens int
	MinTokens int // before which no end token is sampled
	EndTokens []int32
	Sampling  device.Sampling // the engine sets Choice, Past, Banned and Constraint
	Structure *Structure      // nil for free text
	// ScorePrompt asks for Stream.PromptScores, with Sampling.Alternatives. The
	// prompt is then computed whole, whatever the cache has.
	ScorePrompt bool
	CacheSalt   string  // only requests with the same share cached blocks
	Priority    float64 // higher goes first, with Options.Priorities
	HoldName    int64   // is given back in Sent
	LogID       string  // names the request in the log

	// At most one of the rest is set.

	// Resume has one entry for each choice, which goes on after those tokens.
	Resume []Replay
	// HoldAs makes this a context request. It stops after one token of each choice
	// and, unless all are end tokens, holds the prompt's KV under this ticket.
	HoldAs *transfer.Ticket
	// FetchFrom makes this a generation request, which takes the prompt's KV, the
	// first tokens and the seed from that hold, or else computes them again.
	FetchFrom *transfer.Handle
	// Claimed is FetchFrom for a hold that Engine.Claim has waited for.
	Claimed *Claim
	// FakeFirst is for benchmarks of decoding alone. The prompt's KV is taken to be
	// zeros and the first token this one, so the output means nothing, and is never cached.
	FakeFirst *int32
}

func (r *Request) remote() bool { return r.FetchFrom != nil || r.Claimed != nil || r.FakeFirst != nil }

// ErrTicketInUse refuses a context request whose ticket another has. The caller must not release that ticket.
var ErrTicketInUse = errors.New("another request has this ticket")

// outputRoom is the output that a sequence has memory for from the start. Longer
// outputs double it, so that a request without max_tokens costs little.
const outputRoom = 1024

// newSequences checks r and makes its choices, the first of which has the rest as forks.
func (e *Engine) newSequences(r *Request) ([]*scheduler.Sequence, error) {
	output, err := e.outputLimit(r)
	if err != nil {
		return nil, err
	}
	prompt := len(r.Prompt)
	choices := make([]*scheduler.Sequence, max(r.Choices, 1))
	for i := range choices {
		choices[i] = &scheduler.Sequence{
			MinLength: prompt + min(r.MinTokens, output),
			MaxLength: prompt + output,
			EndTokens: r.EndTokens,
			Sampling:  r.Sampling,
			Priority:  r.Priority,
			Table:     kvcache.Table{Salt: r.CacheSalt, Private: r.FakeFirst != nil},
		}
		choices[i].Sampling.Choice = i
	}
	lead := choices[0]
	lead.Tokens, lead.Forks = append(make([]int32, 0, prompt+min(output, outputRoom)), r.Prompt...), choices[1:]
	lead.Remote, lead.KeepKV = r.remote(), r.HoldAs != nil
	if r.ScorePrompt {
		lead.Scores = make([]device.Token, 0, prompt-1)
	}
	if r.Resume != nil {
		replayInto(choices, r)
	}
	return choices, nil
}
