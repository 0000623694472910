package transfer

import "context"

// TCP names the transport that needs no [Transport]: the KV follows its announcement on the connection.
const TCP = "tcp"

// Backend is what may carry KV. The zero value is TCP alone.
type Backend struct {
	Transport Transport
	// OrTCP lets TCP carry the KV of a peer that Transport cannot reach.
	OrTCP bool
}

// Transport moves bytes between the memories of two processes. Tickets, order,
// checksums, flow control and deadlines are left to the protocol, which runs on TCP.
// Its methods are safe for concurrent use.
type Transport interface {
	// Name is the transport's label in metrics, such as "ucx".
	Name() string
	// Open makes one end of a channel, with a registered region of size bytes (1 MiB
	// at most). Both ends get the same size, and only after the ticket was checked.
	Open(end End, size int) (Channel, error)
	// Close is called after every channel has been closed.
	Close() error
}

// End is one of a channel's two ends.
type End int

// KV only ever flows from the sending end to the receiving end.
const (
	Sending End = iota
	Receiving
)

// Span is bytes of a channel's region. They lie at the same offset at both ends.
type Span struct{ Offset, Length int }

// Channel copies spans from the sending end's region to the receiving end's. It
// serves one hand-over after another, and is closed after any error. One goroutine
// at a time uses an end, but many channels are in use at once, also to one peer.
//
// For each batch, the sender fills some spans, announces them on TCP and calls Send.
// The receiver hears the announcement and calls Receive with the same spans, in the
// same order. The sender leaves those bytes alone until the receiver has said, on TCP,
// that it is done with them. So a two-sided transport sends and receives, while a
// one-sided one does nothing in Send, and reads the peer's region in Receive.
//
// Every call returns soon after its ctx ends, even if the peer is dead or frozen.
type Channel interface {
	// Descriptor is what the other end needs to connect: at most 64 KiB.
	Descriptor() []byte
	// Connect takes the other end's descriptor, which may be damaged. The sending end
	// connects first, and must not wait for the receiving end to do so.
	Connect(ctx context.Context, peer []byte) error
	// Region is the staging memory. It is asked for after Connect.
	Region() []byte
	// Send may return at once, or wait for the matching Receive.
	Send(ctx context.Context, spans []Span) error
	// Receive returns when the spans are in this end's region.
	Receive(ctx context.Context, spans []Span) error
	// Settle tells the sending end that the receiver is done with every span so far.
	Settle()
	// Close does not wait for the peer. Bytes may still be under way: the region must
	// not be unmapped or given to another channel while the library can touch it.
	Close() error
}
