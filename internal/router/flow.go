package router

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net/http"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"time"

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

// newPair begins an attempt with two legs.
func (f *flow) newPair(first *leg, together bool) message {
	number := f.router.ids.next()
	f.joinOn(number)
	f.newAttempt(number)
	peer := first.peer()
	peer.PackIDs = f.router.packsIDs(first.worker)
	return f.post(f.wire.ContextCall(peer, together))
}

func (f *flow) generationCall(l *leg) (message, error) {
	peer := l.peer()
	peer.IDsSuffice = l.worker.current().isBaton
	call, err := f.wire.GenerationCall(peer)
	return f.post(call), err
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

// contextFirst calls the generation worker with the context worker's answer.
func (f *flow) contextFirst(ctx context.Context, first *leg) error {
	f.way = telemetry.FlowContextFirst
	outcome, err := f.prefill(ctx, first)
	if err != nil {
		return err
	}
	if outcome.Whole != nil {
		f.holder, f.way = nil, telemetry.FlowContextOnly
		return f.relayContextAnswer(outcome.Whole)
	}
	f.held, f.unspent, f.placement.PromptIDs, f.firstTried = outcome, outcome.Release, outcome.PromptIDs, time.Time{}
	return f.handOver(ctx)
}

func (f *flow) handOver(ctx context.Context) error {
	err := f.generate(ctx, f.context, f.generationCall)
	if !isLack(err) && !wasUnsent(err) {
		f.unspent = nil // a second reader would be given blocks that have been freed
	}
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
	contextCall := f.newPair(first, true)
	var decided atomic.Bool // by the context leg's failure, or by its KV's arrival
	var legs sync.WaitGroup
	legs.Go(func() {
		if err := f.prefillEarly(both, first, contextCall); err != nil && decided.CompareAndSwap(false, true) {
			cancel(err)
		}
	})
	runtime.Gosched() // the first token waits for the context leg, so that is sent first
	reply, err = f.open(both, second, f.generationCall)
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
	if first.profile.Rendezvous != "" {
		first.worker.forget()
	}
	f.releaseHold()
	return nil, context.Cause(both)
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
		f.router.releaser.release(f.holder, message{method: http.MethodDelete, path: api.HoldsPath + f.entry.Ticket})
	}
	if f.unspent != nil {
		v := f.router.view()
		if takers, _ := f.course.Generations(v.Fleet, nil); len(takers) > 0 {
			f.router.releaser.release(v.at[takers[rand.IntN(len(takers))].Address], f.post(f.unspent()))
		}
	}
	f.holder, f.unspent = nil, nil
}
