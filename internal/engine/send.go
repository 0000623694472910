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

// send serves one receiver. The hold that it claims is its own until it returns,
// so no expiry or release can give the blocks to another prompt meanwhile.
func (e *Engine) send(conn net.Conn) {
	ctx, interrupt := context.WithCancel(e.ctx)
	defer interrupt()
	var ticket transfer.Ticket
	var claimed *hold

	sender := transfer.Sender{Identity: e.identity, Lease: e.options.TransferTimeout}
	err := sender.Send(ctx, conn, func(presented transfer.Ticket) (*transfer.Hold, bool) {
		e.mu.Lock()
		defer e.mu.Unlock()
		var ok bool
		if claimed, ok = e.holds.unclaimed.Take(presented); !ok {
			return nil, false
		}
		ticket = presented
		e.holds.sending[ticket] = interrupt
		return e.expose(claimed), true
	})
	if err != nil {
		// The receiver warns of it, if it still wants the KV.
		e.options.Log.Debug("KV was not handed over", "receiver", conn.RemoteAddr(), "error", err)
	}
	if claimed == nil {
		return
	}
	e.change(func() {
		if errors.Is(err, os.ErrDeadlineExceeded) {
			e.counters.HoldsExpired++
		}
		delete(e.holds.sending, ticket)
		e.scheduler.Release(&claimed.sequence.Table)
	})
}

func (e *Engine) expose(h *hold) *transfer.Hold {
	blocks := h.sequence.Table.Blocks
	return &transfer.Hold{
		Prompt: h.sequence.Tokens[:h.sequence.Computed],
		First:  h.first,
		Read: func(dst []byte, layer, from, to int) uint32 {
			return e.model.Device.ReadKV(dst, e.cache, device.CacheRange{Layer: layer, From: from, To: to, Blocks: blocks})
		},
	}
}
