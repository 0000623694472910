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
