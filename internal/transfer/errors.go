package transfer

import (
	"context"
	"errors"
	"fmt"
	"os"
	"slices"
)

// Reason is why a transfer was refused or failed. It is a label in metrics.
type Reason string

// The reasons.
const (
	WrongTicket  Reason = "ticket" // unknown, late, released or used before
	Unauthorized Reason = "unauthorized"
	Mismatch     Reason = "mismatch" // of fingerprints, backends or requests
	Corrupt      Reason = "corrupt"  // a checksum fails, or a message is out of bounds or out of turn
	Cut          Reason = "cut"      // the peer or the transport gave up midway
	TimedOut     Reason = "timeout"
	Unreachable  Reason = "unreachable"
)

// Reasons lists every Reason.
var Reasons = [...]Reason{WrongTicket, Unauthorized, Mismatch, Corrupt, Cut, TimedOut, Unreachable}

// Error is a failed transfer, as flat data.
type Error struct {
	Reason  Reason `json:"reason"`
	Message string `json:"message"`
}

func (e *Error) Error() string { return e.Message }

// Errorf makes an [*Error].
func Errorf(reason Reason, format string, args ...any) error {
	return &Error{Reason: reason, Message: fmt.Sprintf(format, args...)}
}

// ReasonOf says which of [Reasons] an error has.
func ReasonOf(err error) Reason {
	if known, ok := errors.AsType[*Error](err); ok && slices.Contains(Reasons[:], known.Reason) {
		return known.Reason
	}
	if errors.Is(err, os.ErrDeadlineExceeded) || errors.Is(err, context.DeadlineExceeded) {
		return TimedOut
	}
	return Cut
}
