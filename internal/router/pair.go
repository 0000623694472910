package router

import (
	"context"
	"math/rand/v2"
	"net/http"
	"runtime"
	"sync"
	"sync/atomic"
	"time"

	"baton/internal/api"
	"baton/internal/telemetry"
)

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
