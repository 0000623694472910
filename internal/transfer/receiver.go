package transfer

import (
	"context"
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
	prompt  []int32
	lease   time.Duration
	unwatch func() bool
}

// Ask is what a receiver asks for.
type Ask struct {
	Identity Identity
	Ticket   Ticket
	// Early has the sender wait for a hold that does not exist yet.
	Early     bool
	MaxPrompt int // tokens
	// Timeout is how long the sender may be silent.
	Timeout time.Duration
}

// Open claims a hold. The receiver owns conn, and closes it when ctx ends or Open fails.
func Open(ctx context.Context, conn net.Conn, ask Ask) (*Receiver, error) {
	r := &Receiver{link: newLink(conn, ask.Timeout), layout: ask.Identity.Layout}
	r.unwatch = context.AfterFunc(ctx, func() { _ = conn.Close() })
	if err := r.greet(ask); err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *Receiver) greet(ask Ask) error {
	greeting := ask.Identity.greet(ask.Ticket)
	if ask.Early {
		greeting.EarlyMillis = max(ask.Timeout.Milliseconds()/3, 1)
	}
	if err := r.link.send(kindHello, greeting, nil); err != nil {
		return err
	}
	const maxBytesPerID = len("2147483647,")
	var opened open
	if err := r.link.expectRenewed(kindOpen, &opened, maxMessageBytes+maxBytesPerID*ask.MaxPrompt); err != nil {
		return err
	}
	r.prompt, r.lease = opened.Prompt, milliseconds(opened.LeaseMillis)
	return nil
}

// Prompt is the ids whose KV the hold has.
func (r *Receiver) Prompt() []int32 { return r.prompt }

// Lease is how long the sender keeps the hold after it last heard from the receiver.
func (r *Receiver) Lease() time.Duration { return r.lease }

// Renew starts the lease anew.
func (r *Receiver) Renew() error { return r.link.send(kindRenew, struct{}{}, nil) }

// Receive asks for the prompt's KV from position from on, and for a result of at
// most that many tokens. store keeps a piece and returns its CRC-32C. After an
// error, nothing that store was given may be used.
func (r *Receiver) Receive(from, resultTokens int, store func(src []byte, layer, from, to int) uint32) (Result, error) {
	if err := r.link.send(kindWant, want{Groups: []positions{{from, len(r.prompt)}}}, nil); err != nil {
		return Result{}, err
	}
	filled := slices.Repeat([]int{from}, r.layout.Layers)
	buffer := make([]byte, min(tokensPerPiece(r.layout), len(r.prompt)-from)*r.layout.WireBytesPerToken())
	for {
		f, err := r.link.receive(maxMessageBytes + resultTokens*maxScoredTokenBytes)
		if err != nil {
			return Result{}, err
		}
		if f.kind == kindTrailer {
			return r.finish(f, filled)
		}
		var p piece
		if err := f.decode(kindPiece, &p); err != nil {
			return Result{}, err
		}
		at := p.Positions
		if p.Layer < 0 || p.Layer >= len(filled) || at.From != filled[p.Layer] ||
			at.To <= at.From || at.To > min(len(r.prompt), at.From+tokensPerPiece(r.layout)) {
			return Result{}, fmt.Errorf("positions %d to %d of layer %d were not asked for next", at.From, at.To, p.Layer)
		}
		data := buffer[:(at.To-at.From)*r.layout.WireBytesPerToken()]
		if err := r.link.read(data); err != nil {
			return Result{}, err
		}
		if store(data, p.Layer, at.From, at.To) != p.Checksum {
			return Result{}, fmt.Errorf("positions %d to %d of layer %d fail their checksum", at.From, at.To, p.Layer)
		}
		filled[p.Layer] = at.To
	}
}

func (r *Receiver) finish(f frame, filled []int) (Result, error) {
	for layer, to := range filled {
		if to != len(r.prompt) {
			return Result{}, fmt.Errorf("layer %d ended at position %d of %d", layer, to, len(r.prompt))
		}
	}
	var last trailer
	if err := f.decode(kindTrailer, &last); err != nil {
		return Result{}, err
	}
	result, err := last.result()
	if err == nil {
		// The KV is whole whether or not this arrives, and closing ends the hold too.
		_ = r.link.send(kindAcknowledge, struct{}{}, nil)
	}
	return result, err
}

// Close hangs up, which ends the hold.
func (r *Receiver) Close() {
	r.unwatch()
	_ = r.link.conn.Close()
}
