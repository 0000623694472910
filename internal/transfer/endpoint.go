package transfer

import (
	"context"
	"crypto/tls"
	"errors"
	"maps"
	"net"
	"sync"
	"time"

	"baton/internal/device"
)

// Memory is the part of a [device.Device] that a transfer uses.
type Memory interface {
	ReadKV(dst []byte, cache device.Cache, r device.CacheRange) uint32
	WriteKV(cache device.Cache, r device.CacheRange, src []byte) uint32
}

// Endpoint moves one rank's shard of the KV, in both directions. It implements [Ranks].
type Endpoint struct {
	// OnRefusal, if set before Serve, hears of each receiver that is turned away.
	OnRefusal func(Reason)

	settings Settings
	memory   Memory
	cache    device.Cache
	shard    Shard

	ctx                context.Context // ends on Close
	stop               context.CancelFunc
	busy               sync.WaitGroup
	controls, lanes    idlePool
	sending, receiving turns

	mu      sync.Mutex // never held during a copy or any I/O, since the step loop takes it
	offers  map[Ticket]*offer
	refused map[Reason]int64
}

// NewEndpoint serves a cache that has the shard's layers and heads alone, numbered from 0.
func NewEndpoint(settings Settings, memory Memory, cache device.Cache, shard Shard) *Endpoint {
	e := &Endpoint{settings: settings, memory: memory, cache: cache, shard: shard, offers: map[Ticket]*offer{}, refused: map[Reason]int64{}}
	e.sending, e.receiving = e.newTurns(), e.newTurns()
	e.ctx, e.stop = context.WithCancel(context.Background())
	return e
}

// Members implements [Ranks], for an endpoint that is its worker's leader.
func (e *Endpoint) Members() []Member { return []Member{{Shard: e.shard}} }

// Refused counts the receivers that this endpoint has turned away.
func (e *Endpoint) Refused() map[Reason]int64 {
	e.mu.Lock()
	defer e.mu.Unlock()
	return maps.Clone(e.refused)
}

// CountRefusal adds to Refused. A leader calls it for its other ranks.
func (e *Endpoint) CountRefusal(reason Reason) {
	e.mu.Lock()
	defer e.mu.Unlock()
	e.refused[reason]++
}

// Close ends every transfer, and returns when nothing uses the cache or the transport.
func (e *Endpoint) Close() {
	e.mu.Lock()
	e.stop()
	e.mu.Unlock()
	e.busy.Wait()
	e.controls.close()
	e.lanes.close()
}

// enter makes Close wait for e.busy.Done, unless it is too late.
func (e *Endpoint) enter() bool {
	e.mu.Lock()
	defer e.mu.Unlock()
	if e.ctx.Err() != nil {
		return false
	}
	e.busy.Add(1)
	return true
}

// acceptPause is the wait after a failed accept, as when file descriptors have run out.
const acceptPause = 100 * time.Millisecond

// Serve answers receivers, until the endpoint or the listener is closed. Only a leader has a sender.
func (e *Endpoint) Serve(listener net.Listener, sender *Sender) {
	if !e.enter() {
		_ = listener.Close()
		return
	}
	defer e.busy.Done()
	// Accept is woken before the port is free, and only the closing call waits for that.
	closeListener := sync.OnceFunc(func() { _ = listener.Close() })
	defer closeListener()
	defer context.AfterFunc(e.ctx, closeListener)()
	for {
		conn, err := listener.Accept()
		switch {
		case errors.Is(err, net.ErrClosed):
			return
		case err != nil:
			time.Sleep(acceptPause)
		case !e.enter():
			_ = conn.Close()
		default:
			go func() {
				defer e.busy.Done()
				e.serve(conn, sender)
			}()
		}
	}
}

// serve tells the two kinds of connection apart by their first frames.
func (e *Endpoint) serve(conn net.Conn, sender *Sender) {
	if e.settings.ServerTLS != nil {
		_ = conn.SetDeadline(time.Now().Add(e.settings.Timeout)) // a failure shows in the first read
		conn = tls.Server(conn, e.settings.ServerTLS)
	}
	l := newLink(conn, e.settings.Timeout)
	defer l.hangUp()
	defer context.AfterFunc(e.ctx, l.hangUp)()
	first, err := l.next(maxMessageBytes, time.Now().Add(l.timeout))
	switch {
	case err == nil && first.kind == kindHello && sender != nil:
		sender.serve(e, l, first)
	case err == nil:
		e.serveLane(l, first)
	case ReasonOf(err) == Corrupt:
		_ = e.refuse(l, err)
	}
}

// refuse counts a refusal and tells the receiver. It returns cause.
func (e *Endpoint) refuse(l *link, cause error) error {
	refusal := Error{Reason: ReasonOf(cause), Message: cause.Error()}
	if e.CountRefusal(refusal.Reason); e.OnRefusal != nil {
		e.OnRefusal(refusal.Reason)
	}
	_ = l.send(kindRefusal, refusal) // the cause matters more than a failure to give it
	return cause
}

// tokenBytes is the wire form's size for some heads of one token of one layer.
func (e *Endpoint) tokenBytes(heads Range) int {
	layout := e.cache.Layout
	layout.Heads = heads.Len()
	return layout.WireBytesPerToken()
}

// starts is the first position that each of a part's layers needs of a prompt, and then the positions that all need together.
func (e *Endpoint) starts(p part, prompt int) (first []int, tokens int) {
	first = make([]int, p.layers())
	for index := range first {
		window := e.cache.Layout.Window(p.layer(index) - e.shard.Layers.From)
		first[index] = max(p.Positions.From, window.First(prompt))
		tokens += Range{first[index], p.Positions.To}.Len()
	}
	return first, tokens
}

// locate finds positions of one of a part's layers in this rank's cache.
func (e *Endpoint) locate(p part, index int, positions Range, blocks []int32) device.CacheRange {
	return device.CacheRange{
		Layer: p.layer(index) - e.shard.Layers.From, From: positions.From, To: positions.To, Blocks: blocks,
		FirstHead: p.Shard.Heads.From - e.shard.Heads.From, Heads: p.Shard.Heads.Len(),
	}
}
