// Package vllm speaks to vLLM's workers with the NIXL connector. The context worker is asked for
// one token, and answers with a ticket, its kv_transfer_params. The generation worker gets
// the client's request and that ticket, reads the KV, and samples the first token again.
package vllm

import (
	"baton/internal/api"
	"baton/internal/router/dialect"
)

// Dialect is the protocol.
type Dialect struct{}

var rules = dialect.Rules{
	Endpoints:  []api.Endpoint{api.Completions, api.Chat},
	Owned:      []string{"request_id"}, // a response is stored under it, in place of any other
	Standalone: true,
	Priority:   func(priority float64) float64 { return dialect.RisingPriority(-priority) },
	Trial:      `{"prompt":[0],"max_tokens":1}`,
}

// Rules are the same for every release.
func (Dialect) Rules() *dialect.Rules { return &rules }

// Prepare makes a part of each prompt and each choice, since the first reader of a ticket frees its blocks.
func (Dialect) Prepare(r *dialect.Request, paired bool) error {
	if err := r.ReadStream(); err != nil {
		return err
	}
	if r.Whole = !paired || needsOneWorker(r) || isOddWhereUnseen(r); r.Whole {
		return nil
	}
	if err := r.SplitPrompts(); err != nil {
		return err
	}
	return r.SplitChoices()
}

// needsOneWorker finds requests to which a ticket is of no use. A worker that scores a prompt
// computes all of it, and beams and the best of several are chosen among sequences on one worker.
func needsOneWorker(r *dialect.Request) bool {
	return r.Body.Get("echo").Bool() || dialect.IsSet(r.Body.Raw("prompt_logprobs")) || dialect.IsSet(r.Body.Raw("prompt_embeds")) ||
		r.UsesBeams() || r.Body.Get("best_of").Int() > max(r.Body.Get("n").Int(), 1)
}

// isOddWhereUnseen finds what looks wrong among the members that the context worker is not shown.
// A generation worker that refuses a body's form does not free its ticket, so it judges such a request alone.
func isOddWhereUnseen(r *dialect.Request) bool {
	for _, name := range []string{maxTokens, maxCompletionTokens, minTokens} {
		if raw := r.Body.Raw(name); dialect.IsSet(raw) {
			if n, ok := dialect.WholeNumber(raw); !ok || n < 0 {
				return true
			}
		}
	}
	options := r.Body.Raw(streamOptions)
	return dialect.IsSet(options) && (!r.Streaming.Enabled || options[0] != '{')
}

// ParseInfo has nothing to read: a ticket says all that is needed.
func (Dialect) ParseInfo([]byte) dialect.Profile { return dialect.Profile{} }

// CheckFit takes any worker for any part, as vLLM does.
func (Dialect) CheckFit(dialect.Profile, dialect.Part) error { return nil }

// Begin goes by the id's name.
func (Dialect) Begin(p *dialect.Prompt, id dialect.ID) dialect.Attempt {
	return &attempt{prompt: p, id: id.Name}
}
