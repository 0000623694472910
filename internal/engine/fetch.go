package engine

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"baton/internal/device"
	"baton/internal/transfer"
)

// dialTimeout is short of the transfer timeout, because where a firewall drops
// the connection it is quicker to compute the prompt again than to wait.
const dialTimeout = 5 * time.Second

// fetch is the receiving end of one hand-over. It runs beside the step loop.
type fetch struct {
	*Engine
	stream   *Stream
	received int64 // bytes
}

// startFetch queues a generation request and claims its hold. The caller holds e.mu.
func (e *Engine) startFetch(s *Stream, from transfer.Handle) {
	ctx, stop := context.WithCancel(e.ctx)
	s.stopFetch, s.reserved = stop, make(chan struct{}, 1)
	e.scheduler.Add(s.sequence)
	e.start(func() {
		f := fetch{Engine: e, stream: s}
		first, err := f.run(ctx, from)
		f.finish(ctx, &first, err)
		if err != nil && ctx.Err() == nil {
			e.options.Log.Warn("the hand-over failed, so the prompt is computed again here", "context_worker", from.Address, "error", err)
		}
	})
}

func (f *fetch) run(ctx context.Context, from transfer.Handle) (device.Token, error) {
	seq, timeout := f.stream.sequence, f.options.TransferTimeout
	dialer := net.Dialer{Timeout: min(dialTimeout, timeout)}
	conn, err := dialer.DialContext(ctx, "tcp", from.Address)
	if err != nil {
		return device.Token{}, err
	}
	// The scheduler leaves the tokens of a remote sequence alone.
	receiver, err := transfer.Open(ctx, conn, f.identity, from.Ticket, seq.Tokens, timeout)
	if err != nil {
		return device.Token{}, err
	}
	defer receiver.Close()
	if err := f.awaitRoom(ctx, receiver); err != nil {
		return device.Token{}, err
	}

	f.mu.Lock()
	f.stream.timeline.TransferStart = time.Now()
	blocks, cached := seq.Table.Blocks, seq.Computed
	f.mu.Unlock()
	first, err := receiver.Receive(cached, func(src []byte, layer, from, to int) uint32 {
		f.received += int64(len(src))
		return f.model.Device.WriteKV(f.cache, device.CacheRange{Layer: layer, From: from, To: to, Blocks: blocks}, src)
	})
	if err != nil {
		return device.Token{}, err
	}
	return first, f.checkFirst(&first, seq.Sampling)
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

// checkFirst holds the context worker's token to what this request would have sampled.
func (f *fetch) checkFirst(first *device.Token, how device.Sampling) error {
	if how.LogProbs && (first.Rank == 0 || int(first.Count) != min(how.Alternatives, f.model.Config.Vocabulary)) {
		return errors.New("the context request asked for other log-probabilities than this one")
	}
	for _, candidate := range append([]device.Candidate{first.Candidate}, first.Top()...) {
		if !f.inVocabulary(candidate.ID) {
			return fmt.Errorf("the first token names id %d, which is not in the vocabulary", candidate.ID)
		}
	}
	return nil
}

// finish gives the sequence back to the scheduler, now that nothing writes its blocks.
func (f *fetch) finish(ctx context.Context, first *device.Token, err error) {
	s := f.stream
	f.change(func() {
		if err != nil {
			if ctx.Err() == nil {
				f.counters.Recomputed++
			}
			f.scheduler.Recompute(s.sequence)
			return
		}
		f.progress.note()
		f.counters.ReceivedBytes += f.received
		s.handedOver = true
		s.timeline.TransferEnd = time.Now()
		s.timeline.FirstScheduled = s.timeline.TransferEnd
		f.scheduler.Received(s.sequence, first)
	})
}
