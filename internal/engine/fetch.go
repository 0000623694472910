package engine

import (
	"context"
	"slices"
	"time"

	"baton/internal/device"
	"baton/internal/engine/scheduler"
	"baton/internal/transfer"
)

// fetch is the receiving end of one hand-over. It runs beside the step loop.
type fetch struct {
	*Engine
	stream *Stream
	lead   *scheduler.Sequence // the scheduler leaves its tokens and settings alone while it is remote
	moved  transfer.Moved

	shadowing shadowing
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
			e.change(func() {
				e.counters.Recomputed++
				e.failed[transfer.ReasonOf(err)]++
			})
			e.options.Log.Warn("the hand-over failed, so the prompt is computed again here", "request_id", r.LogID, "context_worker", claim.address,
				"reason", transfer.ReasonOf(err), "error", err)
		}
		f.finish(result, err)
	})
}

func (f *fetch) run(ctx context.Context, claim *Claim) (transfer.Result, error) {
	defer claim.Close()
	defer context.AfterFunc(ctx, claim.Close)()
	f.mu.Lock()
	f.stream.timeline.Claimed = time.Now()
	f.mu.Unlock()
	if claim.err != nil {
		return transfer.Result{}, claim.err
	}
	if !slices.Equal(claim.Prompt(), f.lead.Tokens) {
		return transfer.Result{}, transfer.Errorf(transfer.Mismatch, "the hold is of another prompt")
	}
	if err := f.awaitRoom(ctx, claim.receiver); err != nil {
		return transfer.Result{}, err
	}
	f.progress.receiving.Add(1)
	result, moved, err := claim.receiver.Receive(f.begin())
	f.progress.noteHandOver()
	f.progress.receiving.Add(-1)
	if err != nil {
		return transfer.Result{}, err
	}
	f.moved = moved
	f.warnOfNoAnnex(claim.address)
	return result, f.check(result)
}

// fake writes zeros, because the blocks still hold what other prompts left in them.
func (f *fetch) fake(ctx context.Context, first int32) (transfer.Result, error) {
	select {
	case <-f.stream.reserved:
	case <-ctx.Done():
		return transfer.Result{}, ctx.Err()
	}
	room := f.begin()
	if _, err := room.Ranks.Pull(ctx, transfer.Pull{Zeros: true, Positions: transfer.Range{To: len(f.lead.Tokens)}, Blocks: room.Blocks}); err != nil {
		return transfer.Result{}, err
	}
	tokens := []device.Token{{Candidate: device.Candidate{ID: first}}}
	return transfer.Result{First: slices.Repeat(tokens, len(f.stream.choices)), Seed: f.lead.Sampling.Seed}, nil
}

// begin returns the room that the scheduler has reserved.
func (f *fetch) begin() transfer.Room {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.stream.timeline.TransferStart = time.Now()
	return transfer.Room{
		Ranks: f.ranksOf(f.lead), Blocks: f.lead.Table.Blocks, Cached: f.lead.Computed, ResultTokens: len(f.stream.choices) + cap(f.lead.Scores),
		Annex: f.awaitAnnex(),
	}
}

// awaitRoom keeps the hold alive for as long as this engine works through the
// requests ahead, even if they only wait for their prefills. If nothing moves, it gives
// the hold up: two workers that play both roles could each be full of holds that wait for room on the other.
func (f *fetch) awaitRoom(ctx context.Context, receiver *transfer.Receiver) error {
	began := time.Now()
	ticker := time.NewTicker(receiver.RenewEvery())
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
			return transfer.Errorf(transfer.TimedOut, "the KV cache had no room within kv_transfer_timeout_ms")
		}
		if err := receiver.Renew(); err != nil {
			return err
		}
	}
}

// check holds the context worker's tokens to what this request would have computed.
func (f *fetch) check(result transfer.Result) error {
	if len(result.First) != len(f.stream.choices) || len(result.Scores) != cap(f.lead.Scores) {
		return transfer.Errorf(transfer.Mismatch, "the hold has %d choices and %d scores, and this request needs %d and %d",
			len(result.First), len(result.Scores), len(f.stream.choices), cap(f.lead.Scores))
	}
	how := &f.lead.Sampling
	for _, token := range slices.Concat(result.First, result.Scores) {
		if how.LogProbs && (token.Rank == 0 || int(token.Count) != min(how.Alternatives, f.model.Config.Vocabulary)) {
			return transfer.Errorf(transfer.Mismatch, "the context request asked for other log-probabilities than this one")
		}
		for _, candidate := range append([]device.Candidate{token.Candidate}, token.Top()...) {
			if !f.inVocabulary(candidate.ID) {
				return transfer.Errorf(transfer.Corrupt, "the hold names id %d, which is not in the vocabulary", candidate.ID)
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
			s.fetchErr = err
			f.scheduler.Recompute(f.lead)
			return
		}
		f.shadowing.settle()
		f.counters.ReceivedBytes += f.moved.Total()
		f.received.Add(f.moved)
		s.handedOver, s.cachedBySender = true, min(max(result.CachedTokens, 0), s.promptTokens)
		s.timeline.TransferEnd, s.timeline.KVBytes = time.Now(), f.moved.Total()
		s.transport = f.moved.Main(f.options.Transfer.Backend)
		s.schedule(s.timeline.TransferEnd, f.counters.Steps)
		if speculator := f.drafting.speculator; speculator != nil {
			speculator.Adopt(&f.lead.Guess, s.promptTokens+1, result.Draft, f.scheduler.Admitted())
		}
		f.scheduler.Received(f.lead, result.Seed, result.First, result.Scores)
	})
}
