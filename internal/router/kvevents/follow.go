package kvevents

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"net"
	"time"

	"github.com/cespare/xxhash/v2"

	"baton/internal/idle"
)

const redialPause = time.Second

// Dialer is a net.Dialer's DialContext.
type Dialer func(ctx context.Context, network, address string) (net.Conn, error)

// Publisher is where one rank's events can be had. Replay may be empty.
type Publisher struct {
	Events, Replay string // host:port
	Dial           Dialer
}

// Fault is something amiss in the order or the form of batches.
type Fault int

// The faults. The last three cost all that was known.
const (
	Repeat Fault = iota
	FilledGap
	Gap
	Restart
	Undecodable
)

// Handler hears of one publisher, from one goroutine.
type Handler interface {
	// Reached tells how an attempt to connect went.
	Reached(error)
	// Reset says that the events so far no longer hold. Whole says that those to come begin with the engine's first.
	Reset(whole bool)
	// Take gets each batch once, in order.
	Take([]Event)
	// Note is told of each fault, with more about it if there is more to say.
	Note(Fault, error)
}

// follower keeps the numbering of one publisher's batches, across connections.
type follower struct {
	Publisher
	to Handler

	begun               bool
	unbrokenSince, next uint64
	last                uint64 // a digest of the batch before next
}

// Follow subscribes to p until ctx ends, and connects again whenever it must.
func Follow(ctx context.Context, p Publisher, to Handler) {
	f := &follower{Publisher: p, to: to}
	for {
		s, err := open(ctx, p.Dial, p.Events, "SUB")
		if err == nil {
			f.listen(ctx, s)
			s.close()
		} else if ctx.Err() == nil {
			f.lose(Restart, err)
			to.Reached(err)
		}
		if !idle.For(ctx, redialPause) {
			return
		}
	}
}

// listen returns when the connection is lost.
func (f *follower) listen(ctx context.Context, s *socket) {
	if s.send([]byte{1}) != nil { // subscribes to every topic
		return
	}
	f.to.Reached(nil)
	if f.begun && !f.isSameEngine(ctx) {
		f.lose(Restart, errors.New("the connection was lost, and no replay shows that the same engine is back"))
	}
	_ = f.catchUp(ctx) // a failure will show as a gap
	for floor := uint64(0); ; {
		b, err := receiveBatch(s)
		switch {
		case errors.Is(err, errOversize), errors.Is(err, errFrames):
			f.lose(Undecodable, err)
			return
		case err != nil:
			return
		case b.number+1 == floor && (f.isLast(b) || floor < f.next):
			f.to.Note(Repeat, nil)
		case b.number < floor:
			f.lose(Restart, fmt.Errorf("batch %d came after %d", b.number, floor-1))
		}
		floor = b.number + 1
		f.takeLive(ctx, b)
	}
}

func (f *follower) takeLive(ctx context.Context, b batch) {
	var cause error
	if wasBegun, missed := f.begun, f.next; b.number > f.next {
		cause = f.catchUp(ctx)
		if wasBegun && f.next >= b.number && f.unbrokenSince <= missed {
			f.to.Note(FilledGap, nil)
		}
	}
	if b.number >= f.next { // or else a replay has brought it
		f.take(b, cause)
	}
}

// take delivers a batch that is not older than next. Cause is why those between could not be had, if it is known.
func (f *follower) take(b batch, cause error) {
	if b.number > f.next && f.begun {
		f.lose(Gap, errors.Join(fmt.Errorf("batches %d to %d are lost", f.next, b.number-1), cause))
	}
	if !f.begun {
		f.unbrokenSince = b.number
		f.to.Reset(b.number == 0)
	}
	f.begun, f.next, f.last = true, b.number+1, xxhash.Sum64(b.payload)
	if events, err := Decode(b.payload); err == nil {
		f.to.Take(events)
	} else {
		f.to.Note(Undecodable, fmt.Errorf("batch %d: %w", b.number, err))
		f.to.Reset(false)
	}
}

// lose starts afresh. It is no fault if nothing was known, unless the cause is the publisher's own nonsense.
func (f *follower) lose(fault Fault, cause error) {
	if f.begun || fault == Undecodable {
		f.to.Note(fault, cause)
		f.to.Reset(false)
	}
	f.begun, f.next = false, 0
}

func (f *follower) isLast(b batch) bool {
	return b.number+1 == f.next && xxhash.Sum64(b.payload) == f.last
}

type batch struct {
	number  uint64
	payload []byte
}

var errFrames = errors.New("a message does not end with a number of 8 bytes and a batch")

// receiveBatch reads from the end, since a topic comes first only in some messages.
func receiveBatch(s *socket) (batch, error) {
	frames, err := s.receive()
	if err != nil {
		return batch{}, err
	}
	if len(frames) < 2 || len(frames[len(frames)-2]) != 8 {
		return batch{}, errFrames
	}
	return batch{binary.BigEndian.Uint64(frames[len(frames)-2]), frames[len(frames)-1]}, nil
}
