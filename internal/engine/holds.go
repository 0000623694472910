package engine

import (
	"time"

	"baton/internal/engine/scheduler"
	"baton/internal/kvcache"
	"baton/internal/transfer"
)

// maxRevoked bounds the memory of tickets that will have no hold. The oldest are forgotten first.
const maxRevoked = 1 << 16

// hold is a finished context request, whose blocks wait for a generation worker.
type hold struct {
	ticket   transfer.Ticket
	sequence *scheduler.Sequence
	result   transfer.Result
	name     int64
	since    time.Time
}

// revocation is why a ticket will have no hold.
type revocation bool

const (
	released     revocation = true
	attemptEnded revocation = false // another attempt may use the ticket
)

// holds is the life of every hold: coming while its prompt is read, unclaimed until
// its lease ends, then being sent, if a receiver came, and then over. A receiver
// that comes early has it coming and being sent at once.
type holds struct {
	coming    map[transfer.Ticket]*Stream
	awaited   map[transfer.Ticket]chan struct{} // by early receivers; closed when the prompt has blocks, or is revoked
	unclaimed *kvcache.Leases[transfer.Ticket, *hold]
	sending   map[transfer.Ticket]*sending
	revoked   *kvcache.Leases[transfer.Ticket, revocation]
	unwanted  []*hold // to be freed by tendHolds
	timer     *time.Timer
}

func newHolds(lease time.Duration) holds {
	return holds{
		coming:    map[transfer.Ticket]*Stream{},
		awaited:   map[transfer.Ticket]chan struct{}{},
		unclaimed: kvcache.NewLeases[transfer.Ticket, *hold](lease),
		sending:   map[transfer.Ticket]*sending{},
		revoked:   kvcache.NewLeases[transfer.Ticket, revocation](lease),
	}
}

// expect reserves a ticket for a context request, unless another has it.
func (h *holds) expect(s *Stream) bool {
	if h.coming[s.holdAs] != nil || h.unclaimed.Has(s.holdAs) || h.sending[s.holdAs] != nil {
		return false
	}
	if why, _ := h.revoked.Take(s.holdAs); why == released {
		h.revoked.Add(s.holdAs, why, time.Now())
	}
	h.coming[s.holdAs] = s
	return true
}

func (h *holds) add(added *hold, now time.Time) {
	ticket := added.ticket
	h.announce(ticket)
	if s := h.sending[ticket]; s != nil {
		s.finish(added)
	} else if h.isRevoked(ticket, now) || !h.unclaimed.Add(ticket, added, now) {
		h.unwanted = append(h.unwanted, added)
	}
}

// revoke is remembered for a lease, since it may have overtaken the request that
// makes the hold, or a receiver that would wait for it.
func (h *holds) revoke(ticket transfer.Ticket, why revocation, now time.Time) {
	if unclaimed, ok := h.unclaimed.Take(ticket); ok {
		h.unwanted = append(h.unwanted, unclaimed)
	}
	if s := h.sending[ticket]; s != nil {
		s.interrupt() // the sender frees the blocks, once it has stopped reading them
	}
	if h.isRevoked(ticket, now) {
		earlier, _ := h.revoked.Take(ticket)
		why = why || earlier // a release stands
	} else if h.revoked.Len() == maxRevoked {
		h.revoked.TakeOldest()
	}
	h.revoked.Add(ticket, why, now)
	h.announce(ticket)
}

func (h *holds) isRevoked(ticket transfer.Ticket, now time.Time) bool {
	for expired := true; expired; {
		_, expired = h.revoked.TakeExpired(now)
	}
	return h.revoked.Has(ticket)
}

func (h *holds) announce(ticket transfer.Ticket) {
	if changed := h.awaited[ticket]; changed != nil {
		close(changed)
		delete(h.awaited, ticket)
	}
}

func (h *holds) stopTimer() {
	if h.timer != nil {
		h.timer.Stop()
	}
}

// Release ends the hold that ticket names, now or as soon as it comes to exist.
func (e *Engine) Release(ticket transfer.Ticket) {
	e.change(func() {
		now := time.Now()
		e.holds.revoke(ticket, released, now)
		e.tendHolds(now)
	})
}

// tendHolds frees the holds that are unwanted or expired, and makes sure that it
// runs again for the next expiry, even if the engine is idle by then.
func (e *Engine) tendHolds(now time.Time) {
	h := &e.holds
	for expired, ok := h.unclaimed.TakeExpired(now); ok; expired, ok = h.unclaimed.TakeExpired(now) {
		e.counters.HoldsExpired++
		h.unwanted = append(h.unwanted, expired)
		h.revoke(expired.ticket, attemptEnded, now)
	}
	for _, ended := range h.unwanted {
		e.scheduler.Release(ended.sequence)
	}
	h.unwanted = nil

	if end, ok := h.unclaimed.NextEnd(); ok && h.timer == nil && e.ctx.Err() == nil {
		h.timer = time.AfterFunc(end.Sub(now), e.onHoldTimer)
	}
}

func (e *Engine) onHoldTimer() {
	e.change(func() {
		e.holds.timer = nil
		e.tendHolds(time.Now())
	})
}
