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
	alive
	noted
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

	owed        int                       // answers, by the other end; guarded by calls.mu
	silentSince atomic.Pointer[time.Time] // nil while none is owed
	quietTicks  atomic.Int64              // since the other end's last message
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
	hear     func(note []byte)
}

func newCalls() calls {
	return calls{awaited: map[uint64]chan []byte{}, running: map[uint64]context.CancelFunc{}, progress: func() {}, hear: func([]byte) {}}
}

// Handle says how this rank answers calls. It must come before rank 0 makes one.
func (w *World) Handle(handler Handler) {
	w.calls.mu.Lock()
	defer w.calls.mu.Unlock()
	w.calls.handler = handler
}

// Call gives a request to another rank's Handler. Even after ctx has ended it waits
// for the answer, so it fails only when the World ends, as it does if the rank is frozen.
func (w *World) Call(ctx context.Context, rank int, request []byte) ([]byte, error) {
	answer := make(chan []byte, 1)
	w.calls.mu.Lock()
	w.calls.last++
	id := w.calls.last
	w.calls.awaited[id] = answer
	c := w.controls[rank]
	if c.owed++; c.owed == 1 {
		c.restartSilence()
	}
	w.calls.mu.Unlock()

	if err := c.send(message{Kind: called, Call: id, Body: request}); err != nil {
		return nil, w.lose(rank, err)
	}
	defer context.AfterFunc(ctx, func() { _ = c.send(message{Kind: cancelled, Call: id}) })()
	select {
	case body := <-answer:
		return body, nil
	case <-w.ctx.Done():
		return nil, context.Cause(w.ctx)
	}
}

// Note gives rank 0 some news that needs no answer.
func (w *World) Note(note []byte) {
	_ = w.controls[0].send(message{Kind: noted, Body: note}) // listen notices a failure
}

// OnNote says how rank 0 takes notes. hear must not block.
func (w *World) OnNote(hear func(note []byte)) {
	w.calls.mu.Lock()
	defer w.calls.mu.Unlock()
	w.calls.hear = hear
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
	c.quietTicks.Store(0)
	c.restartSilence()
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
		c.owed--
		c.restartSilence()
		open.awaited[m.Call] <- m.Body
		delete(open.awaited, m.Call)
	case progressed:
		open.progress()
	case noted:
		open.hear(m.Body)
	}
}
