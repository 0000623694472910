package engine

import (
	"context"
	"errors"
	"net"
	"os"
	"time"

	"baton/internal/device"
	"baton/internal/transfer"
)

// acceptPause is the wait after a failed accept, as when file descriptors have run out.
const acceptPause = 100 * time.Millisecond

// ServeTransfers gives holds to the generation workers that connect to listener.
// It closes the listener and returns when the engine is closed.
func (e *Engine) ServeTransfers(listener net.Listener) {
	defer context.AfterFunc(e.ctx, func() { _ = listener.Close() })()
	for {
		conn, err := listener.Accept()
		if errors.Is(err, net.ErrClosed) {
			return
		} else if err != nil {
			e.options.Log.Warn("cannot accept a KV transfer", "error", err)
			time.Sleep(acceptPause)
			continue
		}
		e.mu.Lock()
		if !e.start(func() { e.send(conn) }) {
			_ = conn.Close()
		}
		e.mu.Unlock()
	}
}

// sending is the engine's side of one receiver's connection. The hold that it claims
// is its own, so no expiry or release can give the blocks to another prompt meanwhile.
type sending struct {
	*Engine
	interrupt context.CancelFunc
	ticket    transfer.Ticket
	claimed   *hold
	sent      Sent
}

// Sent is the context worker's view of a hand-over that succeeded.
type Sent struct {
	HoldName int64
	// Start is when the receiver had room, and End when it acknowledged.
	Held, Claimed, Start, End time.Time
	Bytes                     int64
}

func (s *sending) report() {
	s.sent.HoldName, s.sent.Held, s.sent.End = s.claimed.name, s.claimed.since, time.Now()
	if s.sent.Start.IsZero() { // the receiver lacked nothing
		s.sent.Start = s.sent.End
	}
	s.options.OnSent(s.sent)
}

func (e *Engine) send(conn net.Conn) {
	ctx, interrupt := context.WithCancel(e.ctx)
	defer interrupt()
	s := &sending{Engine: e, interrupt: interrupt}
	sender := transfer.Sender{Identity: e.identity, Lease: e.options.TransferTimeout}
	err := sender.Send(ctx, conn, s)
	if err != nil {
		// The receiver warns of it, if it still wants the KV.
		e.options.Log.Debug("KV was not handed over", "receiver", conn.RemoteAddr(), "error", err)
	} else if e.options.OnSent != nil {
		s.report()
	}
	e.change(func() {
		e.holds.announce(s.ticket) // so that nothing stays awaited; another waiter asks again
		if s.claimed == nil {
			return
		}
		if errors.Is(err, os.ErrDeadlineExceeded) {
			e.counters.HoldsExpired++
		}
		delete(e.holds.sending, s.ticket)
		e.scheduler.Release(s.claimed.sequence)
	})
}

// Claim implements transfer.Holds.
func (s *sending) Claim(ticket transfer.Ticket) (*transfer.Hold, <-chan struct{}) {
	s.mu.Lock()
	defer s.mu.Unlock()
	h := &s.holds
	s.ticket = ticket
	if s.claimed, _ = h.unclaimed.Take(ticket); s.claimed != nil {
		h.sending[ticket] = s.interrupt
		s.sent.Claimed = time.Now()
		return s.expose(s.claimed), nil
	}
	if h.isRevoked(ticket, time.Now()) || h.sending[ticket] != nil {
		return nil, nil
	}
	if h.awaited[ticket] == nil {
		h.awaited[ticket] = make(chan struct{})
	}
	return nil, h.awaited[ticket]
}

// Coming implements transfer.Holds.
func (s *sending) Coming(ticket transfer.Ticket) bool {
	s.mu.Lock()
	defer s.mu.Unlock()
	return s.holds.coming[ticket] != nil
}

func (s *sending) expose(h *hold) *transfer.Hold {
	blocks := h.sequence.Table.Blocks
	return &transfer.Hold{
		Prompt: h.sequence.Tokens[:h.sequence.Computed],
		Result: h.result,
		Read: func(dst []byte, layer, from, to int) uint32 {
			if s.sent.Start.IsZero() {
				s.sent.Start = time.Now()
			}
			s.sent.Bytes += int64(len(dst))
			return s.model.Device.ReadKV(dst, s.cache, device.CacheRange{Layer: layer, From: from, To: to, Blocks: blocks})
		},
	}
}
