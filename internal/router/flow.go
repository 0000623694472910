package router

import (
	"context"
	"errors"
	"fmt"
	"strings"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/router/dialect"
	"baton/internal/router/dialect/trtllm"
	"baton/internal/router/failover"
	"baton/internal/router/placement"
	"baton/internal/telemetry"
)

// flow is the way of one part of a request through the workers. Of the client's headers only its
// trace goes with it, so every id and address that a worker sees is the router's own.
type flow struct {
	journey
	router    *router
	exchange  *exchange
	index     int // of its prompt, in the request's list
	part      int // of the request
	request   *dialect.Request
	prompt    *dialect.Prompt
	placement placement.Request
	entry     api.Entry
	to        sink

	course   failover.Course
	progress api.Progress
	// wire writes the calls of the latest attempt, and attempts counts them.
	wire     dialect.Attempt
	attempts int

	// reserved is a generation worker that was picked ahead of its call, or nil.
	reserved *leg
	// holder is the Baton worker that may have a hold under entry.Ticket, or nil.
	holder *worker
	// unspent writes the call that frees KV which only a generation worker can free. It
	// is nil once one may have been told of that KV. Any other hold ends by its timeout.
	unspent func() dialect.Call
	// held is the outcome of the context leg, for as long as a generation worker can go on from it.
	held *dialect.Outcome
}

// attempt takes the request on from where it stands, in the way that the config says,
// and relays the reply. After a failure it can be called again.
func (f *flow) attempt(ctx context.Context) error {
	switch cfg := &f.router.cfg; {
	case f.exchange.passage != nil:
		return f.pass(ctx)
	case f.course.Begun():
		return f.resume(ctx)
	case f.held != nil:
		return f.handOver(ctx)
	case cfg.BenchmarkGenOnly:
		f.joinOn(trtllm.BenchmarkContextID)
		return f.alone(ctx, telemetry.FlowGenerationOnly)
	case f.request.Whole:
		return f.aggregated(ctx, telemetry.FlowAggregated)
	case cfg.Conditional != nil && f.retries == 0 && f.reserveWarmWorker(ctx, cfg.Conditional):
		// A generation worker may have limits and options that suit only a hand-over.
		if err := f.aggregated(ctx, telemetry.FlowConditional); !refusedByWorker(err) || f.course.Begun() {
			return err
		}
		f.retries++
	}
	disaggregated := f.contextFirst
	if f.router.rules.Together || f.router.cfg.ScheduleStyle == config.GenerationFirst && !f.course.Suspect() {
		disaggregated = f.generationFirst
	}
	first, err := f.pickContext(ctx)
	if errors.Is(err, errNoPair) {
		return f.aggregated(ctx, telemetry.FlowAggregated)
	} else if err != nil {
		return err
	}
	return disaggregated(ctx, first)
}

// reserveWarmWorker picks the generation worker now, and reports whether it has
// so much of the prompt that it should compute the rest itself.
func (f *flow) reserveWarmWorker(ctx context.Context, limit *config.Conditional) bool {
	if f.reserved, _ = f.pickGeneration(ctx, nil); f.reserved == nil {
		return false // the next pick says why
	}
	call := f.reserved.call
	return call.MatchedTokens > 0 && call.PromptTokens-call.MatchedTokens <= limit.MaxLocalPrefillLength
}

// aggregated has a generation worker read the prompt too.
func (f *flow) aggregated(ctx context.Context, way telemetry.Flow) error {
	f.context, f.contextID = nil, 0
	return f.alone(ctx, way)
}

func (f *flow) alone(ctx context.Context, way telemetry.Flow) error {
	f.way = way
	f.newAttempt(0)
	return f.generate(ctx, nil, func(l *leg) (message, error) { return f.post(f.wire.WholeCall(l.peer())), nil })
}

// newAttempt names the first attempt as the client knows the request, since vLLM makes its answer's id of that name.
func (f *flow) newAttempt(number int64) {
	_, name, _ := strings.Cut(f.entry.ID, "-")
	if f.part > 0 || f.attempts > 0 {
		name = fmt.Sprintf("%s-%d-%d", name, f.part, f.attempts)
	}
	f.wire = f.router.dialect.Begin(f.prompt, dialect.ID{Number: number, Name: name})
	f.attempts++
}

// resume has a generation worker recompute what the client has, and go on from there.
func (f *flow) resume(ctx context.Context) error {
	return f.generate(ctx, nil, func(*leg) (message, error) {
		m := f.post(dialect.Call{})
		body, header, err := f.progress.Request(f.prompt.Body.Bytes())
		m.body, m.header[api.ResumeHeader] = body, []string{header}
		return m, err
	})
}

// generate calls a generation worker, and relays its reply. Partner is the context leg, or nil.
func (f *flow) generate(ctx context.Context, partner *leg, write callFunc) error {
	l, err := f.pickGeneration(ctx, partner)
	if err != nil {
		return err
	}
	l.source = partner
	f.promptRead()
	reply, err := f.open(ctx, l, write)
	if err != nil {
		return err
	}
	return f.relay(ctx, reply)
}

// promptRead makes room for the next prompt now, if the first token will not be seen.
func (f *flow) promptRead() {
	if !f.request.Streaming.Enabled {
		f.exchange.pass.Started()
	}
}
