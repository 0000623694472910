package ranks

import (
	"context"
	"io"
	"net"
)

// pieceBytes is the most that a link takes at once.
const pieceBytes = 64 << 10

// link carries pieces, in order, between the computing goroutines of two ranks.
// Both know each piece's length, which may be 0.
type link interface {
	// send waits at most until the earlier pieces have been received. So ranks that
	// all send a piece and then all receive one cannot block each other.
	send(piece []byte, spin bool) error
	receive(piece []byte, spin bool) error
	free()
}

// socketLink is a link between hosts. It writes from a goroutine of its own, since
// no socket promises room for a piece.
type socketLink struct {
	conn     net.Conn
	outgoing []byte
	queued   chan struct{}
	written  chan error // has a value while outgoing is free, and is closed at the end
	filler   [1]byte    // stands for an empty piece
}

func newSocketLink(conn net.Conn) *socketLink {
	l := &socketLink{conn: conn, outgoing: make([]byte, 0, pieceBytes), queued: make(chan struct{}, 1), written: make(chan error, 1)}
	l.written <- nil
	return l
}

func (l *socketLink) write(ctx context.Context) {
	defer close(l.written)
	for {
		select {
		case <-l.queued:
			_, err := l.conn.Write(l.outgoing)
			l.written <- err
		case <-ctx.Done():
			return
		}
	}
}

func (l *socketLink) send(piece []byte, _ bool) error {
	if err, open := <-l.written; !open {
		return net.ErrClosed
	} else if err != nil {
		return err
	}
	l.outgoing = append(l.outgoing[:0], l.filled(piece)...)
	l.queued <- struct{}{}
	return nil
}

func (l *socketLink) receive(piece []byte, _ bool) error {
	_, err := io.ReadFull(l.conn, l.filled(piece))
	return err
}

func (l *socketLink) filled(piece []byte) []byte {
	if len(piece) == 0 {
		return l.filler[:]
	}
	return piece
}

func (*socketLink) free() {}
