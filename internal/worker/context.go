package worker

import (
	"context"
	"slices"

	"baton/internal/api"
	"baton/internal/device"
	"baton/internal/engine"
)

// answerAsContext sends each choice's first token and says where the KV is held.
// If no choice goes on, nothing is held, and this is the request's whole answer.
func (j *job) answerAsContext(ctx context.Context) error {
	if err := j.follow(ctx, func(*run, *choice) error { return nil }); err != nil {
		return err
	}
	r, params := j.runs[0], &j.request.Disaggregated
	state, err := j.settleHold(ctx, r)
	if err != nil {
		return err
	}
	outs, usage := j.outputs()
	for i, c := range r.best(len(outs)) {
		handOver := &api.HandOver{Type: api.ContextOnly, FirstTokens: []int32{c.last.ID}, ContextID: j.contextID, RequestID: params.RequestID, OpaqueState: state}
		if c.index == 0 && state != nil {
			handOver.DraftTokens = r.stream.Draft()
		}
		if j.request.LogProbs {
			handOver.FirstLogProbs = [][]api.RankedToken{rankedTokens(&c.last.Token)}
		}
		outs[i].HandOver = handOver
	}
	// A write to a closed connection may well succeed.
	if err := ctx.Err(); err != nil {
		return err
	}
	return j.answer(ctx, j.reply().ContextAnswer(outs, usage, r.work.Prompt, params.PackIDs && j.request.Endpoint == api.Chat))
}

// settleHold returns the opaque state if a generation worker is to follow, and otherwise ends the hold.
func (j *job) settleHold(ctx context.Context, r *run) ([]byte, error) {
	goesOn := slices.ContainsFunc(r.choices, func(c *choice) bool { return c.finish == api.FinishLength })
	if !goesOn && !j.request.Disaggregated.GenerationFirst {
		// The engine has not seen stop strings.
		if slices.ContainsFunc(r.choices, func(c *choice) bool { return c.last.Finish != engine.EndToken }) {
			j.service.engine.Release(*r.work.HoldAs)
		}
		return nil, nil
	}
	r.echo = nil // the generation worker writes it
	for _, c := range r.choices {
		c.finish, c.stopReason = api.FinishLength, nil // a router may look at any one of them
	}
	return opaqueState{Address: j.service.endpoint(ctx).transferAddress(), Ticket: *r.work.HoldAs, Seed: r.work.Sampling.Seed}.encode()
}

// rankedTokens lists the sampled token, then the alternatives to it.
func rankedTokens(token *device.Token) []api.RankedToken {
	ranked := []api.RankedToken{{ID: token.ID, LogProb: api.LogProb(token.LogProb), Rank: token.Rank}}
	for i, c := range token.Top() {
		if c.ID != token.ID {
			ranked = append(ranked, api.RankedToken{ID: c.ID, LogProb: api.LogProb(c.LogProb), Rank: int32(i + 1)})
		}
	}
	return ranked
}
