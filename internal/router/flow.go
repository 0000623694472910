package router

import (
	"context"
	"errors"
	"sync"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/router/dialect"
	"baton/internal/router/placement"
	"baton/internal/telemetry"
)

// errNoPair says that there are no two workers to share a request, so one serves it whole.
var errNoPair = errors.New("no pair of workers")

// flow is one prompt's way through the workers. Of the client's headers only its
// trace goes with it, so every id and address that a worker sees is the router's own.
type flow struct {
	journey
	router    *router
	exchange  *exchange
	index     int // of the prompt, in the request's list
	request   *dialect.Request
	prompt    *dialect.Prompt
	placement placement.Request
	entry     api.Entry
	to        sink

	// reserved is a generation worker that was picked ahead of its call, or nil.
	reserved *leg
	// holder is the Baton worker that may have a hold under entry.Ticket, or nil.
	// Other workers have no way to release one, and rely on their own timeout.
	holder   *worker
	failures []*callError
}

// run gets a generation worker's reply in the way that the config says, and relays it.
// Whatever can be tried again has been by then, so nothing is relayed twice.
func (f *flow) run(ctx context.Context) error {
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer f.releaseHold()
	defer f.cancelReservation()

	switch cfg := &f.router.cfg; {
	case cfg.BenchmarkGenOnly:
		f.way = telemetry.FlowGenerationOnly
		f.joinOn(dialect.BenchmarkContextID)
		return f.generate(ctx, nil, func(dialect.Profile) ([]byte, error) { return f.prompt.BenchmarkBody() })
	case cfg.Conditional != nil && f.reserveWarmWorker(cfg.Conditional):
		// A generation worker may have limits and options that suit only a hand-over.
		if err := f.aggregated(ctx, telemetry.FlowConditional); !refusedByWorker(err) {
			return err
		}
		f.generation = nil
		f.retries++
	}
	if f.router.cfg.ScheduleStyle == config.GenerationFirst {
		return f.generationFirst(ctx)
	}
	return f.contextFirst(ctx)
}

// reserveWarmWorker picks the generation worker now, and reports whether it has
// so much of the prompt that it should compute the rest itself.
func (f *flow) reserveWarmWorker(limit *config.Conditional) bool {
	f.reserved = f.pick(f.router.generation, nil)
	call := f.reserved.call
	return call.MatchedTokens > 0 && call.PromptTokens-call.MatchedTokens <= limit.MaxLocalPrefillLength
}

// aggregated has a generation worker read the prompt too.
func (f *flow) aggregated(ctx context.Context, way telemetry.Flow) error {
	f.way, f.context, f.contextID = way, nil, 0
	return f.generate(ctx, nil, func(dialect.Profile) ([]byte, error) { return f.prompt.Body(), nil })
}

// contextFirst calls the generation worker with the context worker's answer.
func (f *flow) contextFirst(ctx context.Context) error {
	f.way = telemetry.FlowContextFirst
	var first *leg
	var answer *dialect.ContextAnswer
	err := f.retry(ctx, func() (err error) {
		if first, err = f.pickContext(ctx); err == nil {
			answer, err = f.prefill(ctx, first)
		}
		return err
	})
	switch {
	case errors.Is(err, errNoPair):
		return f.aggregated(ctx, telemetry.FlowAggregated)
	case err != nil:
		return err
	case answer.Finished():
		f.holder, f.way = nil, telemetry.FlowContextOnly
		return f.relayContextAnswer(answer)
	}
	f.placement.PromptIDs = answer.PromptIDs()
	return f.generate(ctx, first.worker, func(to dialect.Profile) ([]byte, error) { return f.prompt.GenerationBody(to, answer) })
}

// generationFirst calls both workers at once. Only the generation worker's reply counts.
func (f *flow) generationFirst(ctx context.Context) error {
	f.way = telemetry.FlowGenerationFirst
	var first *leg
	var reply *reply
	err := f.retry(ctx, func() (err error) {
		if first, err = f.pickContext(ctx); err == nil {
			reply, err = f.callBoth(ctx, first, f.pickGeneration(first.worker))
		}
		return err
	})
	switch {
	case errors.Is(err, errNoPair):
		return f.aggregated(ctx, telemetry.FlowAggregated)
	case err != nil:
		return err
	case reply.handOver() == api.HandOverRecomputed:
		first.worker.forget() // it may have restarted with another endpoint
	}
	return f.relay(ctx, reply)
}

// callBoth lets the first failure cancel the other leg. It waits for both, since
// a generation worker may answer a request that the context worker is refusing.
func (f *flow) callBoth(ctx context.Context, first, second *leg) (reply *reply, err error) {
	both, cancel := context.WithCancelCause(ctx)
	requestID := f.router.ids.next()
	f.joinOn(requestID)
	var legs sync.WaitGroup
	legs.Go(func() {
		if err := f.prefillEarly(both, first, requestID); err != nil {
			cancel(err)
		}
	})
	reply, err = f.open(both, second, func(dialect.Profile) ([]byte, error) { return f.prompt.EarlyGenerationBody(first.profile, requestID) })
	if err != nil {
		cancel(err)
	}
	legs.Wait()
	if both.Err() == nil {
		return reply, nil
	}
	if reply != nil {
		reply.close(both, both.Err())
	}
	first.worker.forget()
	f.releaseHold()
	return nil, context.Cause(both)
}

// generate calls a generation worker, if possible not partner, and relays its reply.
func (f *flow) generate(ctx context.Context, partner *worker, body bodyFunc) error {
	var reply *reply
	err := f.retry(ctx, func() (err error) {
		reply, err = f.open(ctx, f.pickGeneration(partner), body)
		return err
	})
	if err != nil {
		return err
	}
	return f.relay(ctx, reply)
}

func (f *flow) releaseHold() {
	if f.holder != nil {
		f.router.releaser.release(f.holder, f.entry.Ticket)
		f.holder = nil
	}
}
