package transfer

import (
	"context"
	"errors"
	"fmt"
	"net"
	"slices"
	"time"

	"baton/internal/device"
)

// Receiver is the generation worker's side of one hand-over.
type Receiver struct {
	link    *link
	layout  device.CacheLayout
	tokens  int
	lease   time.Duration
	unwatch func() bool
}

// Open claims the hold that ticket names, which must be of this prompt. The
// receiver owns conn, and closes it when ctx ends or Open fails. No wait lasts
// longer than timeout.
func Open(ctx context.Context, conn net.Conn, id Identity, ticket Ticket, prompt []int32, timeout time.Duration) (*Receiver, error) {
	r := &Receiver{link: newLink(conn, timeout), layout: id.Layout, tokens: len(prompt)}
	r.unwatch = context.AfterFunc(ctx, func() { _ = conn.Close() })
	if err := r.greet(id.greet(ticket), prompt); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *Receiver) greet(greeting hello, prompt []int32) error {
	if err := r.link.send(kindHello, greeting, nil); err != nil {
		return err
	}
	const maxBytesPerID = len("2147483647,")
	var opened open
	if err := r.link.expect(kindOpen, &opened, maxMessageBytes+maxBytesPerID*len(prompt)); err != nil {
		return err
	}
	if !slices.Equal(opened.Prompt, prompt) {
		return errors.New("the hold is of another prompt")
	}
	r.lease = time.Duration(min(max(opened.LeaseMillis, 1), time.Hour.Milliseconds())) * time.Millisecond
	return nil
}

// Lease is how long the sender keeps the hold after it last heard from the receiver.
func (r *Receiver) Lease() time.Duration { return r.lease }

// Renew starts the lease anew.
func (r *Receiver) Renew() error { return r.link.send(kindRenew, struct{}{}, nil) }

// Receive asks for the prompt's KV from position from on, and returns the first
// token. store keeps a piece and returns its CRC-32C. After an error, nothing
// that store was given may be used.
func (r *Receiver) Receive(from int, store func(src []byte, layer, from, to int) uint32) (device.Token, error) {
	if err := r.link.send(kindWant, want{Groups: []positions{{from, r.tokens}}}, nil); err != nil {
		return device.Token{}, err
	}
	filled := slices.Repeat([]int{from}, r.layout.Layers)
	buffer := make([]byte, min(tokensPerPiece(r.layout), r.tokens-from)*r.layout.WireBytesPerToken())
	for {
		f, err := r.link.receive(maxMessageBytes)
		if err != nil {
			return device.Token{}, err
		}
		if f.kind == kindTrailer {
			return r.finish(f, filled)
		}
		var p piece
		if err := f.decode(kindPiece, &p); err != nil {
			return device.Token{}, err
		}
		at := p.Positions
		if p.Layer < 0 || p.Layer >= len(filled) || at.From != filled[p.Layer] ||
			at.To <= at.From || at.To > min(r.tokens, at.From+tokensPerPiece(r.layout)) {
			return device.Token{}, fmt.Errorf("positions %d to %d of layer %d were not asked for next", at.From, at.To, p.Layer)
		}
		data := buffer[:(at.To-at.From)*r.layout.WireBytesPerToken()]
		if err := r.link.read(data); err != nil {
			return device.Token{}, err
		}
		if store(data, p.Layer, at.From, at.To) != p.Checksum {
			return device.Token{}, fmt.Errorf("positions %d to %d of layer %d fail their checksum", at.From, at.To, p.Layer)
		}
		filled[p.Layer] = at.To
	}
}

func (r *Receiver) finish(f frame, filled []int) (device.Token, error) {
	for layer, to := range filled {
		if to != r.tokens {
			return device.Token{}, fmt.Errorf("layer %d ended at position %d of %d", layer, to, r.tokens)
		}
	}
	var last trailer
	if err := f.decode(kindTrailer, &last); err != nil {
		return device.Token{}, err
	}
	first, err := last.first()
	if err == nil {
		// The KV is whole whether or not this arrives, and closing ends the hold too.
		_ = r.link.send(kindAcknowledge, struct{}{}, nil)
	}
	return first, err
}

// Close hangs up, which ends the hold.
func (r *Receiver) Close() {
	r.unwatch()
	_ = r.link.conn.Close()
}
