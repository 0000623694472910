package transfer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"

	"baton/internal/device"
)

// Hold is a prompt's KV, which stays unchanged until Sender.Send returns.
type Hold struct {
	Prompt []int32
	First  device.Token
	// Read writes the wire form of positions [from, to) of a layer to dst, and returns its CRC-32C.
	Read func(dst []byte, layer, from, to int) uint32
}

// Sender is the context worker's side of the protocol.
type Sender struct {
	Identity Identity
	// Lease is how long the receiver may be silent.
	Lease time.Duration
}

// Send serves one receiver and closes conn. It calls claim at most once, with
// the receiver's ticket, and returns nil if that hold was acknowledged.
func (s *Sender) Send(ctx context.Context, conn net.Conn, claim func(Ticket) (*Hold, bool)) error {
	hangUp := func() { _ = conn.Close() }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	l := newLink(conn, s.Lease)

	var greeting hello
	if err := l.expect(kindHello, &greeting, maxMessageBytes); err != nil {
		return err
	}
	hold, ok := claim(greeting.Ticket)
	if !ok {
		return refuse(l, errors.New("no hold has this ticket: it expired (see kv_transfer_timeout_ms), was released or was fetched already"))
	}
	if err := s.Identity.accept(greeting); err != nil {
		return refuse(l, err)
	}
	if err := l.send(kindOpen, open{Prompt: hold.Prompt, LeaseMillis: s.Lease.Milliseconds()}, nil); err != nil {
		return err
	}
	wanted, err := awaitWant(l)
	if err != nil {
		return err
	}
	if wanted.From < 0 || wanted.From > wanted.To || wanted.To > len(hold.Prompt) {
		return refuse(l, fmt.Errorf("positions %d to %d are not within the prompt of %d tokens", wanted.From, wanted.To, len(hold.Prompt)))
	}
	if err := s.sendPieces(l, hold, wanted); err != nil {
		return err
	}
	if err := l.send(kindTrailer, newTrailer(hold.First), nil); err != nil {
		return err
	}
	return l.expect(kindAcknowledge, &struct{}{}, maxMessageBytes)
}

func refuse(l *link, reason error) error {
	_ = l.send(kindRefusal, refusal{Reason: reason.Error()}, nil) // the reason matters more than a failure to give it
	return reason
}

// awaitWant waits for as long as the receiver renews the lease.
func awaitWant(l *link) (positions, error) {
	for {
		f, err := l.receive(maxMessageBytes)
		if err != nil {
			return positions{}, err
		}
		if f.kind == kindRenew {
			continue
		}
		var wanted want
		if err := f.decode(kindWant, &wanted); err != nil {
			return positions{}, err
		}
		if len(wanted.Groups) != 1 {
			return positions{}, refuse(l, fmt.Errorf("%d cache groups were asked for, and the model has 1", len(wanted.Groups)))
		}
		return wanted.Groups[0], nil
	}
}

func (s *Sender) sendPieces(l *link, hold *Hold, wanted positions) error {
	layout := s.Identity.Layout
	step := min(tokensPerPiece(layout), wanted.To-wanted.From)
	buffer := make([]byte, step*layout.WireBytesPerToken())
	for layer := range layout.Layers {
		for from := wanted.From; from < wanted.To; from += step {
			to := min(from+step, wanted.To)
			data := buffer[:(to-from)*layout.WireBytesPerToken()]
			announced := piece{Layer: layer, Positions: positions{from, to}, Checksum: hold.Read(data, layer, from, to)}
			if err := l.send(kindPiece, announced, data); err != nil {
				return err
			}
		}
	}
	return nil
}
