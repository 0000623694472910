package ranks

import (
	"context"
	"encoding/gob"
	"errors"
	"net"
	"sync"
	"sync/atomic"
	"time"
)

type messageKind int

const (
	called messageKind = iota
	cancelled
	answered
	progressed
	failed
	stopped
)

// message passes between rank 0 and another rank, beside their steps.
type message struct {
	Kind  messageKind
	Call  uint64
	Body  []byte
	Error string
}

type control struct {
	conn    net.Conn
	mu      sync.Mutex
	encoder *gob.Encoder
}

func newControl(conn net.Conn) *control { return &control{conn: conn, encoder: gob.NewEncoder(conn)} }

func (c *control) send(m message) error {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.encoder.Encode(m)
}

// Handler answers a call from rank 0. Its context ends with the caller's.
type Handler func(ctx context.Context, request []byte) []byte

// calls is those that are open: made by rank 0, or being answered by another.
type calls struct {
	mu       sync.Mutex
	last     uint64
	awaited  map[uint64]chan []byte
	running  map[uint64]context.CancelFunc
	handler  Handler
	progress func()
}

func newCalls() calls {
	return calls{awaited: map[uint64]chan []byte{}, running: map[uint64]context.CancelFunc{}, progress: func() {}}
}

// Handle says how this rank answers calls. It must come before rank 0 makes one.
func (w *World) Handle(handler Handler) {
	w.calls.mu.Lock()
	defer w.calls.mu.Unlock()
	w.calls.handler = handler
}

// Call gives a request to another rank's Handler. Even after ctx has ended it waits
// for the answer, so it fails only when the World ends.
func (w *World) Call(ctx context.Context, rank int, request []byte) ([]byte, error) {
	answer := make(chan []byte, 1)
	w.calls.mu.Lock()
	w.calls.last++
	id := w.calls.last
	w.calls.awaited[id] = answer
	w.calls.mu.Unlock()

	if err := w.controls[rank].send(message{Kind: called, Call: id, Body: request}); err != nil {
		return nil, w.lose(rank, err)
	}
	defer context.AfterFunc(ctx, func() { _ = w.controls[rank].send(message{Kind: cancelled, Call: id}) })()
	select {
	case body := <-answer:
		return body, nil
	case <-w.ctx.Done():
		return nil, context.Cause(w.ctx)
	}
}

func (w *World) listen(peer int, c *control) {
	for decoder := gob.NewDecoder(c.conn); ; {
		var m message
		switch err := decoder.Decode(&m); {
		case err != nil:
			w.end(w.loss(peer, err))
			return
		case m.Kind == failed:
			w.end(errors.New(m.Error))
		case m.Kind == stopped:
			w.Stop()
		default:
			w.dispatch(c, m)
		}
	}
}

func (w *World) dispatch(c *control, m message) {
	open := &w.calls
	open.mu.Lock()
	defer open.mu.Unlock()
	switch m.Kind {
	case called:
		ctx, cancel := context.WithCancel(w.ctx)
		handler := open.handler
		open.running[m.Call] = cancel
		w.goroutines.Go(func() {
			_ = c.send(message{Kind: answered, Call: m.Call, Body: handler(ctx, m.Body)}) // listen notices a failure
			w.dispatch(c, message{Kind: cancelled, Call: m.Call})
		})
	case cancelled:
		if cancel := open.running[m.Call]; cancel != nil {
			cancel()
			delete(open.running, m.Call)
		}
	case answered:
		open.awaited[m.Call] <- m.Body
		delete(open.awaited, m.Call)
	default:
		open.progress()
	}
}

// OnProgress makes rank 0 call note when another rank has got something done.
// Rank 0 may itself have nothing to do until every earlier stage has finished.
func (w *World) OnProgress(note func()) {
	w.calls.mu.Lock()
	defer w.calls.mu.Unlock()
	w.calls.progress = note
}

// progressInterval is well below any sensible limit on a stall.
const progressInterval = 200 * time.Millisecond

// ReportProgress returns a function that tells rank 0 of progress, without waiting or allocating.
func (w *World) ReportProgress() func() {
	var made atomic.Bool
	w.goroutines.Go(func() {
		ticker := time.NewTicker(progressInterval)
		defer ticker.Stop()
		for {
			select {
			case <-w.ctx.Done():
				return
			case <-ticker.C:
			}
			if made.Swap(false) {
				_ = w.controls[0].send(message{Kind: progressed}) // listen notices a failure
			}
		}
	})
	return func() { made.Store(true) }
}
