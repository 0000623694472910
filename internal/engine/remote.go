package engine

import (
	"context"
	"encoding/json/v2"

	"baton/internal/ranks"
	"baton/internal/transfer"
)

// endpointCall is one method of transfer.Ranks. Exactly one field is set.
type endpointCall struct {
	Offer    *transfer.Offer
	Withdraw *transfer.Ticket
	Pull     *transfer.Pull
}

type endpointAnswer struct {
	Moved transfer.Moved
	Error *transfer.Error
}

// remoteEndpoint implements transfer.Ranks for another rank's endpoint.
type remoteEndpoint struct {
	world  *ranks.World
	rank   int
	member transfer.Member
}

func (r remoteEndpoint) Members() []transfer.Member { return []transfer.Member{r.member} }

func (r remoteEndpoint) Offer(offer transfer.Offer) error {
	_, err := r.call(context.Background(), endpointCall{Offer: &offer})
	return err
}

func (r remoteEndpoint) Withdraw(pass transfer.Ticket) {
	_, _ = r.call(context.Background(), endpointCall{Withdraw: &pass}) // fails only with the whole worker
}

func (r remoteEndpoint) Pull(ctx context.Context, pull transfer.Pull) (transfer.Moved, error) {
	return r.call(ctx, endpointCall{Pull: &pull})
}

func (r remoteEndpoint) call(ctx context.Context, call endpointCall) (transfer.Moved, error) {
	request, err := json.Marshal(call)
	if err != nil {
		return nil, err
	}
	reply, err := r.world.Call(ctx, r.rank, request)
	if err != nil {
		return nil, err
	}
	var answer endpointAnswer
	if err := json.Unmarshal(reply, &answer); err != nil || answer.Error == nil {
		return answer.Moved, err
	}
	return answer.Moved, answer.Error
}

// answerFor is the other end of a remoteEndpoint.
func answerFor(endpoint *transfer.Endpoint) ranks.Handler {
	return func(ctx context.Context, request []byte) []byte {
		var call endpointCall
		var answer endpointAnswer
		err := json.Unmarshal(request, &call)
		switch {
		case err != nil:
		case call.Offer != nil:
			err = endpoint.Offer(*call.Offer)
		case call.Withdraw != nil:
			endpoint.Withdraw(*call.Withdraw)
		default:
			answer.Moved, err = endpoint.Pull(ctx, *call.Pull)
		}
		if err != nil {
			answer.Error = &transfer.Error{Reason: transfer.ReasonOf(err), Message: err.Error()}
		}
		reply, _ := json.Marshal(answer) // the caller refuses a reply that is cut short
		return reply
	}
}
