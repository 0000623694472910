package ranks

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	"baton/internal/idle"
	"baton/internal/model"
)

// ErrStopped is why a World ended, if rank 0 ended it on purpose.
var ErrStopped = errors.New("the worker has stopped")

// verdictWait is how long a rank that has told of a failure waits for rank 0 to end the World.
const verdictWait = 5 * time.Second

// World is one rank's connections to the others. When any rank fails, the World
// ends on all of them. It is a Meeting too, until the first batch is sent.
type World struct {
	star     // over the connections that carry plans
	layout   model.Layout
	cards    []card
	conns    map[wire]net.Conn
	controls []*control // by rank
	links    []link     // by rank
	batches  batches

	ctx        context.Context
	end        context.CancelCauseFunc
	goroutines sync.WaitGroup
	calls      calls
	progressed atomic.Bool  // since rank 0 was last told
	patience   atomic.Int64 // with a frozen rank, as a Duration
}

func newWorld(rank int, layout model.Layout, cards []card, conns map[wire]net.Conn) (*World, error) {
	size := layout.Ranks()
	w := &World{layout: layout, cards: cards, conns: conns, controls: make([]*control, size), links: make([]link, size), calls: newCalls()}
	w.star = star{rank: rank, conns: make([]net.Conn, size), lost: w.lose}
	w.ctx, w.end = context.WithCancelCause(context.Background())
	for peer := range size {
		w.star.conns[peer] = conns[wire{peer, forPlans}]
		if conn := conns[wire{peer, forControl}]; conn != nil {
			w.controls[peer] = newControl(conn)
			w.goroutines.Go(func() { w.listen(peer, w.controls[peer]) })
		}
	}
	w.goroutines.Go(w.hangUp)
	w.goroutines.Go(w.keepInTouch)
	for peer := range size {
		if err := w.link(peer); err != nil {
			err = w.Fail(fmt.Errorf("link ranks %d and %d: %w", rank, peer, err))
			w.Close()
			return nil, err
		}
	}
	return w, nil
}

func (w *World) link(peer int) error {
	switch conn := w.conns[wire{peer, forActivations}].(type) {
	case *net.UnixConn:
		stage, _ := w.layout.Locate(w.rank)
		slots := gatherSlots
		if peerStage, _ := w.layout.Locate(peer); peerStage != stage {
			slots = stageSlots
		}
		shared, err := newSharedLink(conn, w.rank < peer, slots)
		if err != nil {
			return err
		}
		w.links[peer] = shared
	case *net.TCPConn:
		socket := newSocketLink(conn)
		w.goroutines.Go(func() { socket.write(w.ctx) })
		w.links[peer] = socket
	}
	return nil
}

// Layout is how the model is split.
func (w *World) Layout() model.Layout { return w.layout }

// Context ends with the World, and its cause says why.
func (w *World) Context() context.Context { return w.ctx }

// Neighbours lists the ranks that share this rank's machine, itself included.
func (w *World) Neighbours() (neighbours []int) {
	for peer, c := range w.cards {
		if c.Machine == w.cards[w.rank].Machine {
			neighbours = append(neighbours, peer)
		}
	}
	return neighbours
}

// Address is the IP address by which this rank reaches rank 0, or nil if they share a host's network.
func (w *World) Address() net.IP {
	if conn, ok := w.conns[wire{0, forControl}].(*net.TCPConn); ok {
		return conn.LocalAddr().(*net.TCPAddr).IP
	}
	return nil
}

// Process says where a rank runs.
func (w *World) Process(rank int) (host string, pid int) {
	return w.cards[rank].Host, w.cards[rank].PID
}

func (w *World) name(rank int) string {
	return fmt.Sprintf("rank %d (pid %d on %s)", rank, w.cards[rank].PID, w.cards[rank].Host)
}

func (w *World) loss(rank int, cause error) error {
	return fmt.Errorf("%s has ended or cannot be reached (%w), so the whole worker stops: if nobody killed it, its host may have run out of memory", w.name(rank), cause)
}

func (w *World) lose(rank int, cause error) error { return w.report(w.loss(rank, cause)) }

// Fail ends the World because of this rank's own error, and returns the first cause of its end.
func (w *World) Fail(err error) error {
	if w.rank > 0 {
		err = fmt.Errorf("%s: %w", w.name(w.rank), err)
	}
	return w.report(err)
}

// report leaves the ending to rank 0. If this rank hung up first, others would blame it.
func (w *World) report(err error) error {
	if w.rank > 0 && w.ctx.Err() == nil {
		_ = w.controls[0].send(message{Kind: failed, Error: err.Error()}) // listen notices if rank 0 is gone
		idle.For(w.ctx, verdictWait)
	}
	w.end(err)
	return context.Cause(w.ctx)
}

// hangUp ends every wait on a connection, once the World has ended.
func (w *World) hangUp() {
	<-w.ctx.Done()
	if w.rank == 0 {
		farewell := message{Kind: stopped}
		if cause := context.Cause(w.ctx); !errors.Is(cause, ErrStopped) {
			farewell = message{Kind: failed, Error: cause.Error()}
		}
		deadline := time.Now().Add(time.Second) // a frozen rank reads nothing
		for _, c := range w.controls[1:] {
			_ = c.conn.SetWriteDeadline(deadline)
			_ = c.send(farewell)
		}
	}
	for _, conn := range w.conns {
		_ = conn.Close() // nothing is left to send
	}
}

// Stop ends the World, and with it every wait for another rank.
func (w *World) Stop() { w.end(ErrStopped) }

// Close is Stop, and frees the links. Nothing may still use the World's Peers.
func (w *World) Close() {
	w.Stop()
	w.goroutines.Wait()
	for _, l := range slices.DeleteFunc(w.links, func(l link) bool { return l == nil }) {
		l.free()
	}
	w.links = nil
}
