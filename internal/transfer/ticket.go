// Package transfer is the hand-over protocol, by which a generation worker takes
// a prompt's KV from a context worker. It leaves blocks and holds to the engine.
//
//	receiver                              sender
//	hello: ticket, fingerprint, layout →
//	                                    ← renew, while an early receiver's hold is being made
//	                                    ← open: prompt ids, lease (or refusal)
//	renew, while it waits for room     →
//	want: the positions that it lacks  →
//	                                    ← pieces, each with its KV and checksum
//	                                    ← trailer: first tokens, seed, scores
//	acknowledgement                    →
//
// A ticket is good for one connection, and the hold ends when that does.
package transfer

import (
	"crypto/rand"
	"encoding/hex"
	"errors"
)

// Ticket names a hold. It cannot be guessed, so knowing it is the right to fetch the hold.
type Ticket [16]byte

// Handle says where a hold is.
type Handle struct {
	Address string // host:port of the context worker's transfer listener
	Ticket  Ticket
}

// NewTicket draws a ticket at random.
func NewTicket() (t Ticket) {
	_, _ = rand.Read(t[:]) // documented never to fail
	return t
}

// ParseTicket reads what Ticket.String writes.
func ParseTicket(text string) (t Ticket, err error) {
	err = t.UnmarshalText([]byte(text))
	return t, err
}

func (t Ticket) String() string { return hex.EncodeToString(t[:]) }

// MarshalText writes the ticket in hexadecimal.
func (t Ticket) MarshalText() ([]byte, error) { return []byte(t.String()), nil }

// UnmarshalText reads a ticket in hexadecimal.
func (t *Ticket) UnmarshalText(text []byte) error {
	decoded, err := hex.AppendDecode(nil, text)
	if err != nil || len(decoded) != len(t) {
		return errors.New("a ticket is 32 hexadecimal digits")
	}
	copy(t[:], decoded)
	return nil
}
