package worker

import (
	"cmp"
	"context"
	"crypto/hmac"
	"net/http"

	"baton/internal/api"
	"baton/internal/engine"
	"baton/internal/transfer"
)

// errTicketInUse leaves the hold alone, since that belongs to the other request.
var errTicketInUse = api.Invalid(api.RequestIDField, "another request has this id, or this %s ticket: give each its own", api.RequestHeader)

// checkSignature comes before any address in the request is read.
func (s *service) checkSignature(r *api.Request, header http.Header) error {
	want := api.Sign(string(s.cfg.InternalRequestAuthKey), []byte(r.Disaggregated.Raw))
	if want == "" || hmac.Equal([]byte(header.Get(api.SignatureHeader)), []byte(want)) {
		return nil
	}
	return api.Errorf(http.StatusUnauthorized, "the %s header is missing or wrong: give the router this worker's internal_request_auth_key", api.SignatureHeader)
}

// setRole says whether the prompt's KV is to be held here, or taken from elsewhere.
func (j *job) setRole(ctx context.Context, work *engine.Request) error {
	params := &j.request.Disaggregated
	if params.Type == api.GenerationOnly {
		j.contextID = cmp.Or(params.ContextID, params.RequestID)
	}
	switch {
	case params.Type == api.ContextAndGeneration:
		return nil
	case params.Type == api.ContextOnly:
		return j.setHold(work)
	case len(params.OpaqueState) > 0:
		return setFetch(work, params.OpaqueState)
	case params.Endpoint != "":
		return j.claim(ctx, work)
	case j.service.cfg.BenchmarkGenOnly && len(params.FirstTokens) > 0:
		work.FakeFirst = &params.FirstTokens[0]
		return nil
	}
	return api.Invalid(api.OpaqueStateField, "is required in a %s request that has no ctx_info_endpoint: copy it from the context worker's answer "+
		"(to benchmark generation alone, start this worker with TRTLLM_DISAGG_BENCHMARK_GEN_ONLY=1)", api.GenerationOnly)
}

func (j *job) setHold(work *engine.Request) error {
	params := &j.request.Disaggregated
	ticket, err := j.heldTicket(params)
	j.contextID = cmp.Or(params.RequestID, api.NewRequestID())
	work.HoldAs, work.HoldName = &ticket, j.contextID
	// The generation worker is waiting, so there must be a hold even for an end
	// token. With min_tokens the engine needs the list, and will draw none of it.
	if params.GenerationFirst && work.MinTokens == 0 {
		work.EndTokens = nil
	}
	return err
}

func setFetch(work *engine.Request, encoded []byte) error {
	state, err := parseOpaqueState(encoded)
	work.FetchFrom = &transfer.Handle{Address: state.Address, Ticket: state.Ticket}
	work.Sampling.Seed = state.Seed
	return err
}

// claim waits until the context worker has read the prompt, or will not.
func (j *job) claim(ctx context.Context, work *engine.Request) error {
	params := &j.request.Disaggregated
	peer, err := parseEndpoint(params.Endpoint)
	if err != nil {
		return err
	}
	if work.Claimed, err = j.claimFrom(ctx, peer); err != nil {
		return err
	}
	if err := ctx.Err(); err != nil {
		work.Claimed.Close()
		return err
	}
	return nil
}

// heldTicket names the hold that a context request leaves here.
func (j *job) heldTicket(params *api.Disaggregated) (transfer.Ticket, error) {
	if params.GenerationFirst {
		return j.sharedTicket(params, j.service.secret)
	}
	return j.entryTicket()
}

// sharedTicket is what both legs of a generation-first flow arrive at, without a word between them.
func (j *job) sharedTicket(params *api.Disaggregated, key secret) (transfer.Ticket, error) {
	if j.routed {
		return j.entryTicket()
	}
	id := cmp.Or(params.RequestID, params.ContextID)
	if id == 0 {
		return transfer.Ticket{}, api.Invalid(api.RequestIDField, "is required in a generation-first request, and must be the same for both workers")
	}
	return key.ticket(id), nil
}

func (j *job) entryTicket() (transfer.Ticket, error) {
	ticket, err := transfer.ParseTicket(j.entry.Ticket)
	if err != nil {
		return ticket, api.Invalid(api.RequestHeader, "%v", err)
	}
	return ticket, nil
}

// releaseHold follows a context request that failed, and has been closed.
func (j *job) releaseHold(body []byte) {
	params := api.SalvageDisaggregated(body)
	needed := params.GenerationFirst // a generation worker is waiting
	if len(j.runs) > 0 && j.runs[0].stream != nil {
		// Before the first token, closing has told it, and leaves the ticket free for a retry.
		needed = !j.runs[0].stream.Timeline().FirstToken.IsZero()
	}
	if params.Type != api.ContextOnly || !needed {
		return
	}
	if ticket, err := j.heldTicket(&params); err == nil {
		j.service.engine.Release(ticket)
	}
}

// releaseHold answers alike whether or not the hold exists: it may be yet to come.
func releaseHold(s *service, to *api.Responder, r *http.Request) error {
	ticket, err := transfer.ParseTicket(r.PathValue("ticket"))
	if err != nil {
		return api.Invalid("ticket", "%v", err)
	}
	s.engine.Release(ticket)
	to.AnswerEmpty(http.StatusNoContent)
	return nil
}
