package worker

import (
	"context"
	"net"
	"net/http"

	"baton/internal/api"
	"baton/internal/device"
	"baton/internal/engine"
)

// answerAsContext sends the first token and says where its KV is held. The hold
// outlives the call only if that answer went out and generation is to follow.
func (j *job) answerAsContext(ctx context.Context) (err error) {
	defer func() {
		if err != nil {
			j.service.engine.Release(*j.work.HoldAs)
		}
	}()
	update, err := j.next(ctx)
	if err != nil {
		return err
	}
	out := j.choice.output(j.choice.advance(nil, update))
	handOver := j.handOver(&update.Tokens[0].Token)
	switch {
	case out.FinishReason == api.FinishLength:
		state := opaqueState{Address: j.transferAddress(ctx), Ticket: *j.work.HoldAs, Seed: j.work.Sampling.Seed}
		if handOver.OpaqueState, err = state.encode(); err != nil {
			return err
		}
	case update.Tokens[0].Finish != engine.EndToken: // a stop string, which the engine cannot see
		j.service.engine.Release(*j.work.HoldAs)
	}
	// A write to a closed connection may well succeed.
	if err := ctx.Err(); err != nil {
		return err
	}
	out.HandOver = &handOver
	return j.to.Answer(j.reply().ContextAnswer([]api.Output{out}, j.usage(1), j.work.Prompt, false))
}

func (j *job) handOver(first *device.Token) api.HandOver {
	handOver := api.HandOver{Type: api.ContextOnly, FirstTokens: []int32{first.ID}, RequestID: j.request.Disaggregated.RequestID}
	if handOver.RequestID != nil {
		handOver.ContextID = *handOver.RequestID
	} else {
		handOver.ContextID = api.NewRequestID()
	}
	if j.request.LogProbs {
		handOver.FirstLogProbs = [][]api.RankedToken{rankedTokens(first)}
	}
	return handOver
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

// transferAddress uses the address that the caller reached, which a peer can
// dial even if this worker listens on a wildcard.
func (j *job) transferAddress(ctx context.Context) string {
	address := *ctx.Value(http.LocalAddrContextKey).(*net.TCPAddr)
	address.Port = j.service.transferPort
	return address.String()
}
