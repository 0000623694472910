package engine

import (
	"context"
	"net"
	"time"

	"baton/internal/transfer"
)

// dialTimeout is short of the transfer timeout, because where a firewall drops
// the connection it is quicker to compute the prompt again than to wait.
const dialTimeout = 5 * time.Second

// Claim is a hold on another worker that is reserved for this one, or the reason why it is not.
type Claim struct {
	address string
	// cancelled says that whoever asked has gone, so a failure is no fault of the transfer.
	cancelled func() bool
	receiver  *transfer.Receiver
	err       error
}

// Claim asks for a hold that may not exist yet, and waits while the context worker
// makes it, or until ctx ends. Whether or not that worked, the caller submits a
// request with the claim, and closes it afterwards.
func (e *Engine) Claim(ctx context.Context, from transfer.Handle) *Claim {
	return e.claim(ctx, from, true)
}

func (e *Engine) claim(ctx context.Context, from transfer.Handle, early bool) *Claim {
	c, timeout := &Claim{address: from.Address, cancelled: func() bool { return ctx.Err() != nil }}, e.options.TransferTimeout
	dialer := net.Dialer{Timeout: min(dialTimeout, timeout)}
	conn, err := dialer.DialContext(ctx, "tcp", from.Address)
	if c.err = err; err == nil {
		c.receiver, c.err = transfer.Open(ctx, conn, transfer.Ask{
			Identity: e.identity, Ticket: from.Ticket, Early: early, MaxPrompt: e.model.Config.MaxPositions, Timeout: timeout,
		})
	}
	return c
}

// Prompt is the context worker's ids. It is nil if the claim failed, and the caller must make its own.
func (c *Claim) Prompt() []int32 {
	if c.err != nil {
		return nil
	}
	return c.receiver.Prompt()
}

// Close gives the hold up, unless it has been fetched.
func (c *Claim) Close() {
	if c.err == nil {
		c.receiver.Close()
	}
}
