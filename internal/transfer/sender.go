package transfer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"time"
)

// Hold is a prompt's KV, which stays unchanged until Sender.Send returns.
type Hold struct {
	Prompt []int32
	Result Result
	// Read writes the wire form of positions [from, to) of a layer to dst, and returns its CRC-32C.
	Read func(dst []byte, layer, from, to int) uint32
}

// Holds is where a sender finds the hold that one receiver asks for.
type Holds interface {
	// Claim takes the hold, if it exists. If not, changed fires when it is worth
	// asking again, and is nil if the hold will never exist.
	Claim(Ticket) (hold *Hold, changed <-chan struct{})
	// Coming says that a request which will make the hold is under way.
	Coming(Ticket) bool
}

// Sender is the context worker's side of the protocol.
type Sender struct {
	Identity Identity
	// Lease is how long the receiver may be silent.
	Lease time.Duration
}

// Send serves one receiver and closes conn. It claims at most one hold, and
// returns nil if that was acknowledged.
func (s *Sender) Send(ctx context.Context, conn net.Conn, holds Holds) error {
	hangUp := func() { _ = conn.Close() }
	defer hangUp()
	defer context.AfterFunc(ctx, hangUp)()
	l := newLink(conn, s.Lease)

	var greeting hello
	if err := l.expect(kindHello, &greeting, maxMessageBytes); err != nil {
		return err
	}
	hold, err := s.awaitHold(ctx, l, greeting, holds)
	if err != nil {
		return err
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
	if err := l.send(kindTrailer, newTrailer(hold.Result), nil); err != nil {
		return err
	}
	return l.expect(kindAcknowledge, &struct{}{}, maxMessageBytes)
}

func refuse(l *link, reason error) error {
	_ = l.send(kindRefusal, refusal{Reason: reason.Error()}, nil) // the reason matters more than a failure to give it
	return reason
}

// awaitHold keeps an early receiver waiting while its hold is being made, or
// for one lease if the request that makes it has not come.
func (s *Sender) awaitHold(ctx context.Context, l *link, greeting hello, holds Holds) (*Hold, error) {
	interval := min(s.Lease/3, milliseconds(greeting.EarlyMillis))
	ticker := time.NewTicker(interval)
	defer ticker.Stop()
	for deadline := time.Now().Add(s.Lease); ; {
		hold, changed := holds.Claim(greeting.Ticket)
		if hold != nil {
			return hold, nil
		}
		if holds.Coming(greeting.Ticket) {
			deadline = time.Now().Add(s.Lease)
		}
		if changed == nil || greeting.EarlyMillis == 0 || time.Now().After(deadline) {
			return nil, refuse(l, errors.New("no hold has this ticket: it expired (see kv_transfer_timeout_ms), was released or was fetched already"))
		}
		select {
		case <-changed:
		case <-ctx.Done():
			return nil, ctx.Err()
		case <-ticker.C:
			if err := l.send(kindRenew, struct{}{}, nil); err != nil {
				return nil, err
			}
		}
	}
}

// milliseconds reads a peer's duration, within bounds that a timer can take.
func milliseconds(count int64) time.Duration {
	return time.Duration(min(max(count, 1), time.Hour.Milliseconds())) * time.Millisecond
}

// awaitWant waits for as long as the receiver renews the lease.
func awaitWant(l *link) (positions, error) {
	var wanted want
	if err := l.expectRenewed(kindWant, &wanted, maxMessageBytes); err != nil {
		return positions{}, err
	}
	if len(wanted.Groups) != 1 {
		return positions{}, refuse(l, fmt.Errorf("%d cache groups were asked for, and the model has 1", len(wanted.Groups)))
	}
	return wanted.Groups[0], nil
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
