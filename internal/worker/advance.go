package worker

import (
	"cmp"
	"context"
	"slices"
	"sync"
	"time"

	"baton/internal/api"
	"baton/internal/engine"
)

// news is tokens of one run, or why there will be no more.
type news struct {
	run    *run
	tokens []engine.Token
	err    error
}

// follow gives the choices their tokens until all have finished, and calls gained after each token.
func (j *job) follow(ctx context.Context, gained func(*run, *choice) error) error {
	var readers sync.WaitGroup
	defer readers.Wait()
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	inbox := make(chan news)
	for _, r := range j.runs {
		readers.Go(func() { r.forward(ctx, inbox) })
	}
	for unfinished := j.unfinished(); unfinished > 0; {
		if j.request.Streaming.Enabled {
			j.announce()
		}
		if err := j.to.Flush(); err != nil {
			return err
		}
		select {
		case <-ctx.Done():
			return context.Cause(ctx)
		case next := <-inbox:
			finished, err := j.advance(next, gained)
			if err != nil {
				return err
			}
			unfinished -= finished
		}
	}
	return nil
}

func (j *job) unfinished() int {
	choices := len(j.runs) * j.request.Drawn
	for _, c := range j.runs[0].choices { // only a resumed stream has any yet
		if c.finished() {
			choices--
		}
	}
	return choices
}

func (r *run) forward(ctx context.Context, inbox chan<- news) {
	for {
		update, err := r.stream.Next(ctx)
		select {
		case inbox <- news{r, slices.Clone(update.Tokens), err}:
		case <-ctx.Done():
			return
		}
		if err != nil || update.Done {
			return
		}
	}
}

// advance returns how many choices the news finishes.
func (j *job) advance(next news, gained func(*run, *choice) error) (finished int, _ error) {
	r := next.run
	if next.err != nil {
		return 0, r.explain(next.err)
	}
	if r.choices == nil {
		j.begin(r)
	}
	for token := range r.inOrder(next.tokens) {
		if r.firstToken.IsZero() {
			j.noteFirstToken(r)
		}
		c := r.choices[token.Choice]
		if c.finished() {
			continue // the engine had run ahead of a stop string
		}
		if !j.request.PromptOnly {
			j.service.recorder.series.generated.Inc()
		}
		if c.push(token); c.finished() {
			finished++
			if token.Finish == engine.Unfinished {
				r.stream.Stop(token.Choice)
			}
		}
		if err := gained(r, c); err != nil {
			return 0, err
		}
	}
	return finished, nil
}

// begin makes the choices of a prompt.
func (j *job) begin(r *run) {
	echo, characters := j.speech().echo(r.work.Prompt, r.stream.PromptScores())
	r.echo = echo
	if j.service.cfg.Speculative.Enabled() && j.request.Drawn > 1 { // or the order of events would depend on the drafts
		r.lockstep = make([][]engine.Token, j.request.Drawn)
	}
	for i := range j.request.Drawn {
		r.choices = append(r.choices, j.newChoice(r, i, characters))
	}
}

// noteFirstToken runs when a prompt has been read, and it is known where its KV came from.
func (j *job) noteFirstToken(r *run) {
	r.firstToken, j.first, r.cachedTokens = time.Now(), cmp.Or(j.first, r), r.stream.CachedTokens()
	j.service.door.served(j)
	if j.resume != nil && j.request.ScoresPrompt() { // the replay came before the scores
		r.echo, _ = r.choices[0].echo(r.work.Prompt, r.stream.PromptScores())
	}
	if r.work.FetchFrom != nil || r.work.Claimed != nil {
		outcome := api.HandOverRecomputed
		if r.recomputed = !r.stream.HandedOver(); !r.recomputed {
			outcome = api.HandOverReceived
		}
		j.to.Header().Set(api.HandOverHeader, outcome)
		j.to.Header().Set(api.TransferHeader, transferOf(r.stream).Header())
		if j.routed && !j.request.Streaming.Enabled {
			j.to.Processing() // nothing else would tell the router that the context worker is no longer needed
		}
	}
}

func transferOf(s *engine.Stream) api.Transfer {
	transport, err := s.Fetched()
	if err != nil {
		return api.Transfer{Error: err.Error()}
	}
	t := s.Timeline()
	return api.Transfer{Transport: transport, Bytes: t.KVBytes, Took: t.TransferEnd.Sub(t.TransferStart)}
}
