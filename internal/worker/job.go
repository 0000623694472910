package worker

import (
	"errors"
	"log/slog"
	"net/http"
	"slices"

	"baton/internal/api"
	"baton/internal/device"
	"baton/internal/engine"
	"baton/internal/transfer"
)

// job is one request to generate, in any role.
type job struct {
	service *service
	request *api.Request
	entry   api.Entry
	work    engine.Request
	to      *api.Responder

	stream       *engine.Stream
	choice       *choice
	cachedTokens int
}

func (s *service) generate(endpoint api.Endpoint, to *api.Responder, r *http.Request, log *slog.Logger) error {
	j, err := s.newJob(endpoint, to, r)
	if err != nil {
		return err
	}
	if err := j.submit(); err != nil {
		return err
	}
	defer j.logTimeline(r.Context(), log)
	defer j.stream.Close()
	switch {
	case j.work.HoldAs != nil:
		return j.answerAsContext(r.Context())
	case j.request.Streaming.Enabled:
		return j.answerInChunks(r.Context())
	}
	return j.answerWhole(r.Context())
}

func (s *service) newJob(endpoint api.Endpoint, to *api.Responder, r *http.Request) (*job, error) {
	j := &job{service: s, to: to, entry: api.NewEntry(endpoint)}
	body, err := api.ReadBody(r)
	if err != nil {
		return nil, err
	}
	if header := r.Header.Get(api.RequestHeader); header != "" {
		if j.entry, err = api.ParseEntry(header); err != nil {
			return nil, err
		}
	}
	if j.request, err = api.ParseRequest(endpoint, body); err != nil {
		return nil, err
	}
	if j.work, err = s.describeWork(j.request, j.entry); err != nil {
		return nil, err
	}
	return j, nil
}

// describeWork restates a request in the engine's terms.
func (s *service) describeWork(r *api.Request, entry api.Entry) (work engine.Request, err error) {
	work.MaxTokens = r.MaxTokens
	work.Sampling = device.Sampling{
		Temperature: r.Temperature, TopK: r.TopK, TopP: r.TopP, Seed: entry.Seed,
		LogProbs: r.LogProbs, Alternatives: r.Alternatives,
	}
	if err := setRole(&work, r.Disaggregated, entry); err != nil {
		return work, err
	}
	if r.Seed != nil {
		work.Sampling.Seed = *r.Seed
	}
	if err := s.language.check(r); err != nil {
		return work, err
	}
	if work.EndTokens, err = s.endTokens(r); err != nil {
		return work, err
	}
	work.Prompt, err = s.language.promptIDs(r, entry.Time, s.engine.Limits().MaxPromptTokens)
	return work, err
}

func setRole(work *engine.Request, params api.Disaggregated, entry api.Entry) error {
	switch params.Type {
	case api.ContextOnly:
		ticket, err := transfer.ParseTicket(entry.Ticket)
		if err != nil {
			return api.Invalid(api.RequestHeader, "%v", err)
		}
		work.HoldAs = &ticket
	case api.GenerationOnly:
		state, err := parseOpaqueState(params.OpaqueState)
		if err != nil {
			return err
		}
		work.FetchFrom = &transfer.Handle{Address: state.Address, Ticket: state.Ticket}
		work.Sampling.Seed = state.Seed
	}
	return nil
}

func (s *service) endTokens(r *api.Request) ([]int32, error) {
	for _, id := range r.StopTokenIDs {
		if vocabulary := s.model.Config.Vocabulary; int(id) >= vocabulary {
			return nil, api.Invalid("stop_token_ids", "has %d, but ids must be from 0 to %d", id, vocabulary-1)
		}
	}
	if r.IgnoreEOS {
		return r.StopTokenIDs, nil
	}
	return slices.Concat(r.StopTokenIDs, s.model.Config.EndTokens), nil
}

func (j *job) submit() (err error) {
	j.stream, err = j.service.engine.Submit(j.work)
	if refusal, ok := errors.AsType[*engine.RequestError](err); ok {
		return j.refuse(refusal)
	}
	if err != nil {
		return err
	}
	j.choice = newChoice(j.request, j.service.language.tokenizer, j.work.Prompt)
	return nil
}

// refuse names the field as the client wrote it, not as a router passed it on.
func (j *job) refuse(refusal *engine.RequestError) error {
	field := refusal.Field
	if field == "prompt" {
		field = j.request.PromptField()
		if j.work.FetchFrom != nil && j.request.Messages != nil {
			field = "messages"
		}
	}
	failure := api.Invalid(field, "%s", refusal.Message)
	if refusal.TooLong {
		failure.Code = api.CodeContextLength
	}
	return failure
}
