package worker

import (
	"context"
	"errors"
	"log/slog"
	"net/http"
	"time"

	"baton/internal/api"
	"baton/internal/engine"
	"baton/internal/telemetry/tracing"
	"baton/internal/text/reply"
)

// job is one request to generate, in any role.
type job struct {
	service  *service
	to       *api.Responder
	request  *api.Request
	entry    api.Entry
	routed   bool          // entry came from Baton's router
	resume   *api.Progress // nil unless another worker began the stream
	header   http.Header
	endpoint api.Endpoint
	// contextID is the same in both halves of a disaggregated request, and 0 in any other.
	contextID int64

	runs  []*run
	first *run // to have a token

	span                     tracing.Span
	arrival, answered, ended time.Time
	status                   int // 0 until it is on record
}

// run is one prompt of a job, with its choices.
type run struct {
	index   int
	field   string // what errors call the prompt
	work    engine.Request
	stream  *engine.Stream
	parsing *reply.Options // nil if all text is content

	// These are set when the first tokens come.
	choices      []*choice
	echo         []step // what every choice begins with
	cachedTokens int
	recomputed   bool
	firstToken   time.Time

	// lockstep is, for each choice of a resumed stream, the tokens that wait for the others.
	lockstep [][]engine.Token
}

func (s *service) generate(endpoint api.Endpoint, to *api.Responder, r *http.Request, log *slog.Logger) (err error) {
	j := &job{arrival: time.Now(), service: s, to: to, entry: api.NewEntry(endpoint), header: r.Header, endpoint: endpoint}
	j.span = s.recorder.tracer.Start(r.Header, r.Method+" "+string(endpoint), j.arrival)
	defer func() { j.conclude(r.Context(), err, log) }()
	body, err := j.read(r)
	to.Header().Set(api.RequestIDHeader, j.entry.ID)
	if err != nil {
		return err
	}
	defer func() {
		j.close()
		if err != nil && !errors.Is(err, errTicketInUse) {
			j.releaseHold(body)
		}
	}()
	if j.request, err = api.ParseRequest(endpoint, body); err != nil {
		return err
	}
	if err := s.checkSignature(j.request, r.Header); err != nil {
		return err
	}
	return j.serve(r.Context())
}

// serve takes a request through the door, before any work is spent on it.
func (j *job) serve(ctx context.Context) error {
	ctx, handOn := context.WithCancelCause(ctx)
	defer handOn(nil)
	if err := j.service.stalled(); err != nil {
		return err
	}
	if err := j.service.door.enter(j, handOn); err != nil {
		return err
	}
	defer j.service.door.leave(j)
	err := j.work(ctx)
	if err != nil && errors.Is(context.Cause(ctx), api.ErrDraining) {
		return api.ErrDraining
	}
	return err
}

func (j *job) work(ctx context.Context) error {
	if err := j.prepare(ctx); err != nil {
		return err
	}
	if err := j.submit(); err != nil {
		return err
	}
	switch {
	case j.request.Disaggregated.Type == api.ContextOnly:
		return j.answerAsContext(ctx)
	case j.request.Streaming.Enabled:
		return j.answerInChunks(ctx)
	}
	return j.answerWhole(ctx)
}

func (j *job) read(r *http.Request) (body []byte, err error) {
	if j.resume, err = api.ReadProgress(r); err != nil {
		return nil, err
	}
	if body, err = api.ReadBody(r); err != nil {
		return nil, err
	}
	if header := r.Header.Get(api.RequestHeader); header != "" {
		entry, err := api.ParseEntry(header)
		if err != nil {
			return nil, err
		}
		j.entry, j.routed = entry, true
	}
	return body, nil
}

// prepare makes a run of each prompt. In a generation-first flow it waits for the hold.
func (j *job) prepare(ctx context.Context) error {
	s, r := j.service, j.request
	if err := j.check(); err != nil {
		return err
	}
	work := s.describeWork(r, j.entry.Seed)
	work.LogID = j.entry.ID
	if j.resume != nil {
		if err := j.checkResume(); err != nil {
			return err
		}
		work.Prompt, work.Resume = j.resume.Prompt, j.replays()
	}
	if err := j.setRole(ctx, &work); err != nil {
		return err
	}
	promptTokens := 0
	for i, prompt := range r.Prompts {
		next := &run{index: i, field: prompt.Field, work: work}
		j.runs = append(j.runs, next)
		if err := j.setPrompt(ctx, next, prompt); err != nil {
			return err
		}
		if err := j.setShape(ctx, next); err != nil {
			return err
		}
		promptTokens += len(next.work.Prompt)
		if err := checkSize(r, prompt.Field, promptTokens); err != nil {
			return err
		}
	}
	return nil
}

// setPrompt renders and tokenizes only if no worker has done so before.
func (j *job) setPrompt(ctx context.Context, to *run, prompt api.Prompt) (err error) {
	work := &to.work
	if work.Claimed != nil {
		work.Prompt = work.Claimed.Prompt()
	}
	if work.Prompt == nil {
		work.Prompt, err = j.service.language.promptIDs(ctx, j.request, prompt, j.entry.Time, j.service.engine.Limits().MaxSeqLen-1)
	}
	work.Sampling.Penalties.From = min(j.request.PromptIgnoreLength, len(work.Prompt))
	if work.FetchFrom != nil && j.request.Messages != nil {
		to.field = "messages" // as the client wrote it, not as a router passed it on
	}
	return err
}

// submit checks every prompt first, so that a bad list costs no prefill.
func (j *job) submit() (err error) {
	for _, r := range j.runs {
		if len(j.runs) == 1 {
			break // Submit checks too
		}
		if err := j.service.engine.Check(r.work); err != nil {
			return r.explain(err)
		}
	}
	for _, r := range j.runs {
		if r.stream, err = j.service.engine.Submit(r.work); err != nil {
			return r.explain(err)
		}
	}
	return nil
}

// explain words the engine's refusal for the client.
func (r *run) explain(err error) error {
	if errors.Is(err, engine.ErrTicketInUse) {
		return errTicketInUse
	}
	refusal, refused := errors.AsType[*engine.RequestError](err)
	if !refused {
		return err
	}
	field := refusal.Field
	if field == "prompt" {
		field = r.field
	}
	failure := api.Invalid(field, "%s", refusal.Message)
	if refusal.TooLong {
		failure.Code = api.CodeContextLength
	}
	return failure
}

func (j *job) close() {
	for _, r := range j.runs {
		for _, c := range r.choices {
			c.close()
		}
		if r.stream != nil {
			r.stream.Close()
		}
		if r.work.Claimed != nil {
			r.work.Claimed.Close()
		}
	}
}
