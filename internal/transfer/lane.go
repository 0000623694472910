package transfer

import (
	"context"
	"fmt"
	"slices"
)

const (
	// maxStreams is how many lanes a large transfer between two ranks is spread over.
	maxStreams = 4
	// A region has two slots, one to fill while the other is emptied. More of them make smaller
	// batches, each with its own system calls; a larger region falls out of the CPU's cache.
	maxRegionBytes = 1 << 20
	maxSlots       = 2
	// tileTokens keeps pieces on the boundaries at which a device copies fastest.
	tileTokens = 32
)

// lane is a connection between two ranks, with what carries its KV. A control
// connection is a lane that is never set up.
type lane struct {
	*link
	transport   string  // empty until the lane is set up
	channel     Channel // nil on TCP
	regionBytes int
	region      []byte
}

func (l *lane) close() {
	l.hangUp()
	l.closeChannel()
}

func (l *lane) closeChannel() {
	if l.channel != nil {
		_ = l.channel.Close() // it is given up either way
		l.channel = nil
	}
}

// ring divides a lane's region into slots for one batch each, which are used in turn.
type ring struct{ slots, slotBytes int }

func (l *lane) ring(tokenBytes int) ring {
	tokens := l.regionBytes / tokenBytes
	r := ring{slots: min(tokens, maxSlots)}
	if tokens /= r.slots; tokens > tileTokens {
		tokens -= tokens % tileTokens
	}
	r.slotBytes = tokens * tokenBytes
	if l.channel == nil {
		r.slots = 1 // the socket's buffers do the rest
		l.region = slices.Grow(l.region[:0], r.slotBytes)[:r.slotBytes]
	}
	return r
}

func (r ring) offset(batch int) int { return batch % r.slots * r.slotBytes }

// grantLane is the sender's side of setting a lane up.
func (e *Endpoint) grantLane(l *lane, asked pull) (err error) {
	backend := e.settings.Backend
	if l.transport, err = backend.choose(asked.Transports); err != nil {
		return err
	}
	l.regionBytes = min(asked.RegionBytes, e.regionBytes())
	if err := l.send(kindGrant, grant{l.transport, l.regionBytes}); err != nil || l.transport == TCP {
		return err
	}
	var theirs descriptor
	if err := l.expect(kindDescriptor, &theirs, maxMessageBytes); err != nil {
		return err
	}
	if theirs.TCP {
		err = Errorf(Mismatch, "the generation worker gave up %s", l.transport)
	} else if err = l.openChannel(backend, Sending); err == nil {
		err = l.connect(e.ctx, theirs)
	}
	if err != nil && (!backend.OrTCP || !slices.Contains(asked.Transports, TCP)) {
		return err
	}
	return l.describe(err == nil)
}

// acceptGrant is the receiver's side of setting a lane up.
func (e *Endpoint) acceptGrant(ctx context.Context, l *lane, tokenBytes int) error {
	backend := e.settings.Backend
	var granted grant
	if err := l.expect(kindGrant, &granted, maxMessageBytes); err != nil {
		return err
	}
	if !slices.Contains(backend.transports(), granted.Transport) || granted.RegionBytes < tokenBytes || granted.RegionBytes > e.regionBytes() {
		return Errorf(Corrupt, "%d bytes on transport %q were granted, but not asked for", granted.RegionBytes, granted.Transport)
	}
	if l.transport, l.regionBytes = granted.Transport, granted.RegionBytes; l.transport == TCP {
		return nil
	}
	err := l.openChannel(backend, Receiving)
	if err != nil && !backend.OrTCP {
		return err
	}
	if err := l.describe(err == nil); err != nil {
		return err
	}
	var theirs descriptor
	switch err := l.expect(kindDescriptor, &theirs, maxMessageBytes); {
	case err != nil:
		return err
	case theirs.TCP && backend.OrTCP:
		l.useTCP()
		return nil
	case theirs.TCP || l.channel == nil:
		return Errorf(Corrupt, "the context worker chose a transport that was not offered")
	}
	return l.connect(ctx, theirs)
}

func (l *lane) openChannel(backend Backend, end End) error {
	channel, err := backend.Transport.Open(end, l.regionBytes)
	if err != nil {
		return Errorf(Unreachable, "open a channel on %s: %v", l.transport, err)
	}
	l.channel = channel
	return nil
}

func (l *lane) connect(ctx context.Context, peer descriptor) error {
	ctx, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	if err := l.channel.Connect(ctx, peer.Data); err != nil {
		return Errorf(Unreachable, "connect through %s: %v", l.transport, err)
	}
	l.region = l.channel.Region()
	return nil
}

// describe tells the other end of the channel, or that there is none.
func (l *lane) describe(usable bool) error {
	if !usable {
		l.useTCP()
		return l.send(kindDescriptor, descriptor{TCP: true})
	}
	return l.send(kindDescriptor, descriptor{Data: l.channel.Descriptor()})
}

func (l *lane) useTCP() {
	l.closeChannel()
	l.transport, l.region = TCP, nil
}

// move runs a channel's Send or Receive, within the timeout.
func (l *lane) move(ctx context.Context, through func(context.Context, []Span) error, span Span) error {
	ctx, cancel := context.WithTimeout(ctx, l.timeout)
	defer cancel()
	err := through(ctx, []Span{span})
	switch {
	case err == nil:
		return nil
	case ctx.Err() != nil:
		err = ctx.Err()
	}
	return fmt.Errorf("move KV through %s: %w", l.transport, err)
}
