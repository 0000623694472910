package router

import (
	"context"
	"errors"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/router/dialect"
	"baton/internal/router/failover"
	"baton/internal/router/placement"
	"baton/internal/telemetry"
)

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

	course   failover.Course
	progress api.Progress

	// reserved is a generation worker that was picked ahead of its call, or nil.
	reserved *leg
	// holder is the Baton worker that may have a hold under entry.Ticket, or nil.
	// Other workers have no way to release one, and rely on their own timeout.
	holder *worker
	// held is the answer of the context leg, for as long as a generation worker can go on from it.
	held *dialect.ContextAnswer
}

// attempt takes the request on from where it stands, in the way that the config says,
// and relays the reply. After a failure it can be called again.
func (f *flow) attempt(ctx context.Context) error {
	switch cfg := &f.router.cfg; {
	case f.course.Begun():
		return f.resume(ctx)
	case f.held != nil:
		return f.handOver(ctx)
	case cfg.BenchmarkGenOnly:
		f.way = telemetry.FlowGenerationOnly
		f.joinOn(dialect.BenchmarkContextID)
		return f.generate(ctx, nil, func(*leg) ([]byte, error) { return f.prompt.BenchmarkBody() })
	case cfg.Conditional != nil && f.retries == 0 && f.reserveWarmWorker(ctx, cfg.Conditional):
		// A generation worker may have limits and options that suit only a hand-over.
		if err := f.aggregated(ctx, telemetry.FlowConditional); !refusedByWorker(err) {
			return err
		}
		f.retries++
	}
	disaggregated := f.contextFirst
	if f.router.cfg.ScheduleStyle == config.GenerationFirst && !f.course.Suspect() {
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
	f.way, f.context, f.contextID = way, nil, 0
	return f.generate(ctx, nil, func(*leg) ([]byte, error) { return f.prompt.Body(), nil })
}

// resume has a generation worker recompute what the client has, and go on from there.
func (f *flow) resume(ctx context.Context) error {
	return f.generate(ctx, nil, func(l *leg) (body []byte, err error) {
		body, l.resumeHeader, err = f.progress.Request(f.prompt.Body())
		return body, err
	})
}

// contextFirst calls the generation worker with the context worker's answer.
func (f *flow) contextFirst(ctx context.Context, first *leg) error {
	f.way = telemetry.FlowContextFirst
	answer, err := f.prefill(ctx, first)
	if err != nil {
		return err
	}
	if answer.Finished() {
		f.holder, f.way = nil, telemetry.FlowContextOnly
		return f.relayContextAnswer(answer)
	}
	f.held, f.placement.PromptIDs, f.firstTried = answer, answer.PromptIDs(), time.Time{}
	return f.handOver(ctx)
}

func (f *flow) handOver(ctx context.Context) error {
	err := f.generate(ctx, f.context, func(l *leg) ([]byte, error) { return f.prompt.GenerationBody(l.profile, f.held) })
	if isLack(err) && f.router.view().unfit == nil { // but another pair is left
		return f.context.outlived()
	}
	return err
}

// generationFirst calls both workers at once. Only the generation worker's reply counts.
func (f *flow) generationFirst(ctx context.Context, first *leg) error {
	f.way = telemetry.FlowGenerationFirst
	second, err := f.pickGeneration(ctx, first)
	if err != nil {
		first.end(ctx, false, err)
		return err
	}
	second.source = first
	reply, err := f.callBoth(ctx, first, second)
	if err != nil {
		return err
	}
	if reply.handOver() == api.HandOverRecomputed {
		first.worker.forget() // it may have restarted with another endpoint
	}
	return f.relay(ctx, reply)
}

// callBoth lets the first failure cancel the other leg. A generation worker may answer a request that
// the context worker is refusing, so it waits for both, unless a stream has begun with that worker's KV.
func (f *flow) callBoth(ctx context.Context, first, second *leg) (reply *reply, err error) {
	both, cancel := context.WithCancelCause(ctx)
	requestID := f.router.ids.next()
	f.joinOn(requestID)
	var decided atomic.Bool // by the context leg's failure, or by its KV's arrival
	var legs sync.WaitGroup
	legs.Go(func() {
		if err := f.prefillEarly(both, first, requestID); err != nil && decided.CompareAndSwap(false, true) {
			cancel(err)
		}
	})
	runtime.Gosched() // the first token waits for the context leg, so that is sent first
	reply, err = f.open(both, second, func(*leg) ([]byte, error) { return f.prompt.EarlyGenerationBody(first.profile, requestID) })
	if err != nil {
		cancel(err)
	} else if f.request.Streaming.Enabled && reply.handOver() == api.HandOverReceived && decided.CompareAndSwap(false, true) {
		reply.awaitContext = legs.Wait
		return reply, nil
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

// generate calls a generation worker, and relays its reply. Partner is the context leg, or nil.
func (f *flow) generate(ctx context.Context, partner *leg, body bodyFunc) error {
	l, err := f.pickGeneration(ctx, partner)
	if err != nil {
		return err
	}
	l.source = partner
	f.promptRead()
	reply, err := f.open(ctx, l, body)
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

// abandonPair has the next attempt begin anew, or from the tokens that the client has.
func (f *flow) abandonPair() {
	f.held = nil
	f.releaseHold()
	if !f.course.Begun() {
		f.discardEntries()
	}
}

func (f *flow) releaseHold() {
	if f.holder != nil {
		f.router.releaser.release(f.holder, f.entry.Ticket)
		f.holder = nil
	}
}
