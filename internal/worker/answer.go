package worker

import (
	"cmp"
	"context"
	"slices"

	"baton/internal/api"
)

func (j *job) answerWhole(ctx context.Context) error {
	if err := j.follow(ctx, func(*run, *choice) error { return nil }); err != nil {
		return err
	}
	outs, usage := j.outputs()
	return j.answer(ctx, j.reply().Answer(outs, usage))
}

// outputs is the choices that are returned, and their usage.
func (j *job) outputs() ([]api.Output, api.Usage) {
	var outs []api.Output
	var tokens spent
	for _, r := range j.runs {
		for place, c := range r.best(j.request.Choices) {
			tokens.add(c)
			outs = append(outs, j.output(r, c, place))
		}
	}
	return outs, j.usage(tokens)
}

// best is n of the choices: all in their order, or else the likeliest, likeliest first.
func (r *run) best(n int) []*choice {
	if n == len(r.choices) {
		return r.choices
	}
	return slices.SortedStableFunc(slices.Values(r.choices), func(a, b *choice) int { return cmp.Compare(b.logProb, a.logProb) })[:n]
}

// output takes what a choice has not yet sent.
func (j *job) output(r *run, c *choice, place int) api.Output {
	out := c.take(r.echo)
	out.Index = r.index*j.request.Choices + place
	return out
}

// answerInChunks cuts a choice by its count of tokens, even where they add no text,
// so that its chunks do not depend on how the tokens were batched.
func (j *job) answerInChunks(ctx context.Context) error {
	chunks := api.NewChunks(j.to, j.reply(), j.request.Streaming)
	tokens, interval := spent{}, j.service.cfg.StreamInterval
	if j.resume != nil {
		interval = j.resume.StreamInterval
	}
	gained := func(r *run, c *choice) error {
		if c.tokens > 1 && c.tokens%interval != 0 && !c.finished() {
			return nil
		}
		if j.entry.Resumable && len(j.runs) == 1 && !chunks.Described() {
			chunks.Describe(api.Origin{
				Prompt: r.work.Prompt, CachedTokens: j.usage(spent{}).Details.CachedTokens, StreamInterval: interval, Fingerprint: j.service.engine.PairDigest(),
			})
		}
		if j.routed && c.finished() { // the timeline in the headers ends at the first token
			t := j.timeline(r)
			chunks.Count(api.Drafts{Tokens: t.DraftTokens, Accepted: t.AcceptedTokens})
		}
		tokens.add(c)
		taken := c.ids
		return chunks.Add(j.output(r, c, c.index), taken, j.usage(tokens))
	}
	if j.resume != nil {
		if err := j.replay(chunks, gained); err != nil {
			return err
		}
	}
	if err := j.follow(ctx, gained); err != nil {
		return err
	}
	if err := chunks.End(j.usage(tokens)); err != nil {
		return err
	}
	return j.endStream(ctx)
}

func (j *job) reply() api.Reply {
	return api.Reply{Endpoint: j.request.Endpoint, ID: j.entry.ID, Created: j.entry.Time.Unix(), Model: j.service.name}
}
