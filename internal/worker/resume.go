package worker

import (
	"net/http"
	"slices"

	"baton/internal/api"
	"baton/internal/engine"
)

// checkResume holds a request that resumes a stream to what a router sends.
func (j *job) checkResume() error {
	switch r := j.request; {
	case !j.routed:
		return api.Invalid(api.ResumeHeader, "needs the %s header of the stream that it resumes", api.RequestHeader)
	case !r.Streaming.Enabled || len(r.Prompts) != 1 || r.Disaggregated.Type != api.ContextAndGeneration:
		return api.Invalid(api.ResumeHeader, "needs a streamed request with one prompt and no disaggregated_params")
	case len(j.resume.Choices) > r.Drawn:
		return api.Invalid(api.ResumeHeader, "has %d choices, but n is %d", len(j.resume.Choices), r.Drawn)
	case j.resume.Fingerprint != j.service.engine.PairDigest():
		// A router's picture may lag behind a restart, and that is not the client's fault.
		return api.Errorf(http.StatusServiceUnavailable, "the stream began on a worker with another fingerprint: resume it on one with the same model")
	}
	return nil
}

func (j *job) replays() []engine.Replay {
	replays := make([]engine.Replay, j.request.Drawn)
	for i, c := range j.resume.Choices {
		replays[i] = engine.Replay(c)
	}
	return replays
}

// replay passes the delivered tokens through the output pipeline, which leaves
// every choice, and the usage, as they were on the worker before.
func (j *job) replay(chunks *api.Chunks, gained func(*run, *choice) error) error {
	r := j.runs[0]
	j.begin(r)
	r.lockstep = make([][]engine.Token, len(r.choices))
	chunks.Skip(j.resume.Events)
	for i, delivered := range j.resume.Choices {
		c := r.choices[i]
		for at, id := range delivered.IDs {
			if c.finished() {
				return errForeignProgress
			}
			token := engine.Token{Choice: i}
			if token.ID = id; delivered.Finished && at == len(delivered.IDs)-1 {
				token.Finish = finishOf(&r.work, id)
			}
			c.push(&token)
			if err := gained(r, c); err != nil {
				return err
			}
		}
		if c.finished() != delivered.Finished {
			return errForeignProgress
		}
	}
	if chunks.Skipping() > j.tokenlessEventsNext() || j.to.Pending() {
		return errForeignProgress
	}
	return nil
}

// tokenlessEventsNext counts the events that follow the delivered tokens and take none:
// the usage, or the role of a chat's next choice.
func (j *job) tokenlessEventsNext() int {
	unbegun := slices.ContainsFunc(j.runs[0].choices, func(c *choice) bool { return c.tokens == 0 })
	if j.unfinished() == 0 && j.request.Streaming.IncludeUsage || unbegun && j.endpoint == api.Chat {
		return 1
	}
	return 0
}

var errForeignProgress = api.Invalid(api.ResumeHeader, "these tokens and events are not those of this request, with this model and tokenizer")

func finishOf(work *engine.Request, last int32) engine.Finish {
	if slices.Contains(work.EndTokens, last) {
		return engine.EndToken
	}
	return engine.Length
}

// nextInStep takes the next token of the choice that is furthest behind, if it has
// come. A stream may be cut amid a step's tokens, and this restores their order.
func (r *run) nextInStep() *engine.Token {
	var behind *choice
	for _, c := range r.choices {
		if !c.finished() && (behind == nil || c.tokens < behind.tokens) {
			behind = c
		}
	}
	if behind == nil || len(r.lockstep[behind.index]) == 0 {
		return nil
	}
	waiting := r.lockstep[behind.index]
	r.lockstep[behind.index] = waiting[1:]
	return &waiting[0]
}

// inOrder yields the tokens that can be given out, now that these have come.
func (r *run) inOrder(tokens []engine.Token) func(yield func(*engine.Token) bool) {
	return func(yield func(*engine.Token) bool) {
		for i := range tokens {
			if token := &tokens[i]; r.lockstep != nil {
				r.lockstep[token.Choice] = append(r.lockstep[token.Choice], *token)
			} else if !yield(token) {
				return
			}
		}
		for r.lockstep != nil {
			if token := r.nextInStep(); token == nil || !yield(token) {
				return
			}
		}
	}
}
