package engine

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"time"

	"baton/internal/device"
	"baton/internal/engine/scheduler"
	"baton/internal/transfer"
)

// fetch is the receiving end of one hand-over. It runs beside the step loop.
type fetch struct {
	*Engine
	stream   *Stream
	lead     *scheduler.Sequence // the scheduler leaves its tokens and settings alone while it is remote
	received int64               // bytes
}

// startFetch begins to get a generation request's KV. The caller holds e.mu.
func (e *Engine) startFetch(s *Stream, r *Request) {
	ctx, stop := context.WithCancel(e.ctx)
	s.stopFetch, s.reserved = stop, make(chan struct{}, 1)
	f := &fetch{Engine: e, stream: s, lead: s.choices[0]}
	e.start(func() {
		if r.FakeFirst != nil {
			f.finish(f.fake(ctx, *r.FakeFirst))
			return
		}
		claim := r.Claimed
		if claim == nil {
			claim = e.claim(ctx, *r.FetchFrom, false)
		}
		result, err := f.run(ctx, claim)
		if err != nil && ctx.Err() == nil && !claim.cancelled() {
			e.change(func() { e.counters.Recomputed++ })
			e.options.Log.Warn("the hand-over failed, so the prompt is computed again here", "request_id", r.LogID, "context_worker", claim.address, "error", err)
		}
		f.finish(result, err)
	})
}

func (f *fetch) run(ctx context.Context, claim *Claim) (transfer.Result, error) {
	defer claim.Close()
	defer context.AfterFunc(ctx, claim.Close)()
	if claim.err != nil {
		return transfer.Result{}, claim.err
	}
	if !slices.Equal(claim.Prompt(), f.lead.Tokens) {
		return transfer.Result{}, errors.New("the hold is of another prompt")
	}
	if err := f.awaitRoom(ctx, claim.receiver); err != nil {
		return transfer.Result{}, err
	}
	blocks, cached := f.begin()
	result, err := claim.receiver.Receive(cached, len(f.stream.choices)+cap(f.lead.Scores), func(src []byte, layer, from, to int) uint32 {
		f.received += int64(len(src))
		return f.model.Device.WriteKV(f.cache, device.CacheRange{Layer: layer, From: from, To: to, Blocks: blocks}, src)
	})
	if err != nil {
		return transfer.Result{}, err
	}
	return result, f.check(result)
}

// fake writes zeros, because the blocks still hold what other prompts left in them.
func (f *fetch) fake(ctx context.Context, first int32) (transfer.Result, error) {
	select {
	case <-f.stream.reserved:
	case <-ctx.Done():
		return transfer.Result{}, ctx.Err()
	}
	blocks, _ := f.begin()
	layout, length := f.cache.Layout, len(f.lead.Tokens)
	zeros := make([]byte, layout.TokensPerBlock*layout.WireBytesPerToken())
	for from := 0; from < length; from += layout.TokensPerBlock {
		for layer := range layout.Layers {
			f.model.Device.WriteKV(f.cache, device.CacheRange{Layer: layer, From: from, To: min(from+layout.TokensPerBlock, length), Blocks: blocks}, zeros)
		}
	}
	tokens := []device.Token{{Candidate: device.Candidate{ID: first}}}
	return transfer.Result{First: slices.Repeat(tokens, len(f.stream.choices)), Seed: f.lead.Sampling.Seed}, nil
}

// begin returns the reserved blocks, and how many tokens they hold already.
func (f *fetch) begin() (blocks []int32, cached int) {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stream.timeline.TransferStart = time.Now()
	return f.lead.Table.Blocks, f.lead.Computed
}

// awaitRoom keeps the hold alive for as long as this engine works through the
// requests ahead. If nothing moves, it gives the hold up: two workers that play
// both roles could each be full of holds that wait for room on the other.
func (f *fetch) awaitRoom(ctx context.Context, receiver *transfer.Receiver) error {
	began := time.Now()
	ticker := time.NewTicker(min(receiver.Lease(), f.options.TransferTimeout) / 3)
	defer ticker.Stop()
	for {
		select {
		case <-f.stream.reserved:
			return nil
		case <-ctx.Done():
			return ctx.Err()
		case <-ticker.C:
		}
		if min(time.Since(began), f.progress.age()) > f.options.TransferTimeout {
			return errors.New("the KV cache had no room within kv_transfer_timeout_ms")
		}
		if err := receiver.Renew(); err != nil {
			return err
		}
	}
}

// check holds the context worker's tokens to what this request would have computed.
func (f *fetch) check(result transfer.Result) error {
	if len(result.First) != len(f.stream.choices) || len(result.Scores) != cap(f.lead.Scores) {
		return fmt.Errorf("the hold has %d choices and %d scores, and this request needs %d and %d",
			len(result.First), len(result.Scores), len(f.stream.choices), cap(f.lead.Scores))
	}
	how := &f.lead.Sampling
	for _, token := range slices.Concat(result.First, result.Scores) {
		if how.LogProbs && (token.Rank == 0 || int(token.Count) != min(how.Alternatives, f.model.Config.Vocabulary)) {
			return errors.New("the context request asked for other log-probabilities than this one")
		}
		for _, candidate := range append([]device.Candidate{token.Candidate}, token.Top()...) {
			if !f.inVocabulary(candidate.ID) {
				return fmt.Errorf("the hold names id %d, which is not in the vocabulary", candidate.ID)
			}
		}
	}
	return nil
}

// finish gives the sequence back to the scheduler, now that nothing writes its blocks.
func (f *fetch) finish(result transfer.Result, err error) {
	s := f.stream
	f.change(func() {
		if err != nil {
			f.scheduler.Recompute(f.lead)
			return
		}
		f.progress.noteHandOver()
		f.counters.ReceivedBytes += f.received
		s.handedOver, s.cachedBySender = true, min(max(result.CachedTokens, 0), s.promptTokens)
		s.timeline.TransferEnd, s.timeline.KVBytes = time.Now(), f.received
		s.schedule(s.timeline.TransferEnd, f.counters.Steps)
		f.scheduler.Received(f.lead, result.Seed, result.First, result.Scores)
	})
}
