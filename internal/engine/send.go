package engine

import (
	"net"
	"slices"
	"time"

	"baton/internal/engine/scheduler"
	"baton/internal/transfer"
)

// ServeTransfers gives holds to the generation workers that connect to listener.
// It closes the listener and returns when the engine is closed.
func (e *Engine) ServeTransfers(listener net.Listener) {
	e.endpoint.Serve(listener, &transfer.Sender{Identity: e.identity, Holds: holdDesk{e}})
}

// Sent is the context worker's view of a hand-over that succeeded.
type Sent struct {
	HoldName int64
	// Start is when the receiver had room, and End when it acknowledged. A receiver that came
	// during prefill has Claimed and Start equal to Held: they tell what was left by then.
	Held, Claimed, Start, End time.Time
	Moved                     transfer.Moved
}

// sending is a claimed hold. The blocks are its own, so no expiry, release, cancellation
// or preemption can give them to another prompt before the transfer has stopped reading.
type sending struct {
	sequence  *scheduler.Sequence
	interrupt func()
	finished  chan transfer.Finished
	sent      Sent // Held is zero while the prompt is being read
}

// finish passes the outcome of the prefill on to the receiver.
func (s *sending) finish(h *hold) {
	s.sent.HoldName, s.sent.Held = h.name, h.since
	s.finished <- transfer.Finished{Result: h.result, Blocks: h.sequence.Table.Blocks}
}

// holdDesk implements transfer.Holds.
type holdDesk struct{ *Engine }

func (d holdDesk) Claim(ticket transfer.Ticket, interrupt func()) (*transfer.Hold, <-chan struct{}) {
	d.mu.Lock()
	defer d.mu.Unlock()
	h, now := &d.holds, time.Now()
	if h.isRevoked(ticket, now) || h.sending[ticket] != nil {
		return nil, nil
	}
	s := &sending{interrupt: interrupt, finished: make(chan transfer.Finished, 1), sent: Sent{Claimed: now}}
	if held, ok := h.unclaimed.Take(ticket); ok {
		s.sequence = held.sequence
		s.finish(held)
		return d.expose(ticket, s, held.sequence.Computed), nil
	}
	// A prompt that waits for blocks is not offered: the receiver's room could be what they wait for.
	if coming := h.coming[ticket]; coming != nil && d.scheduler.Lend(coming.choices[0]) {
		s.sequence = coming.choices[0]
		return d.expose(ticket, s, coming.promptTokens), nil
	}
	if h.awaited[ticket] == nil {
		h.awaited[ticket] = make(chan struct{})
	}
	return nil, h.awaited[ticket]
}

func (d holdDesk) Coming(ticket transfer.Ticket) bool {
	d.mu.Lock()
	defer d.mu.Unlock()
	return d.holds.coming[ticket] != nil
}

// Leave makes sure that nothing stays awaited. Another waiter asks again.
func (d holdDesk) Leave(ticket transfer.Ticket) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.holds.announce(ticket)
}

func (e *Engine) expose(ticket transfer.Ticket, s *sending, promptTokens int) *transfer.Hold {
	e.holds.sending[ticket] = s
	seq := s.sequence
	return &transfer.Hold{
		Prompt: seq.Tokens[:promptTokens], Ranks: e.ranksOf(seq), Owner: seq.ID,
		Blocks: slices.Clone(seq.Table.Blocks), Stored: seq.Computed, Finished: s.finished, Annex: e.annexAt(seq.Home),
		End: func(delivery transfer.Delivery, err error) { e.endSending(ticket, s, delivery, err) },
	}
}

func (e *Engine) endSending(ticket transfer.Ticket, s *sending, delivery transfer.Delivery, err error) {
	if err != nil {
		// The receiver warns of it, if it still wants the KV.
		e.options.Log.Debug("KV was not handed over", "error", err)
	} else if e.options.OnSent != nil {
		e.options.OnSent(s.sent.completed(delivery))
	}
	e.change(func() {
		delete(e.holds.sending, ticket)
		if err != nil && transfer.ReasonOf(err) == transfer.TimedOut {
			e.counters.HoldsExpired++
		}
		// The ticket is spent: a prompt that is still being read leaves no hold, and nobody waits for one.
		e.holds.revoke(ticket, attemptEnded, time.Now())
		e.scheduler.Release(s.sequence)
	})
}

func (s Sent) completed(delivery transfer.Delivery) Sent {
	notBeforeHeld := func(t time.Time) time.Time { return slices.MaxFunc([]time.Time{t, s.Held}, time.Time.Compare) }
	s.Claimed, s.Start, s.End, s.Moved = notBeforeHeld(s.Claimed), notBeforeHeld(delivery.Asked), time.Now(), delivery.Moved
	return s
}

// announcePlanned wakes the receivers that wait for these prompts, which have blocks now.
func (e *Engine) announcePlanned(plan *scheduler.Plan) {
	for _, seq := range plan.Sequences {
		if s := e.streams[seq]; seq.KeepKV && s != nil {
			e.holds.announce(s.holdAs)
		}
	}
}
