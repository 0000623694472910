package engine

import (
	"context"

	"baton/internal/transfer"
)

// Claim is a hold on another worker that is reserved for this one, or the reason why it is not.
type Claim struct {
	address string
	// cancelled says that whoever asked has gone, so a failure is no fault of the transfer.
	cancelled func() bool
	receiver  *transfer.Receiver
	err       error
}

// Claim asks for a hold that may not exist yet, and waits until the context worker
// begins on its prompt, or until ctx ends. Whether or not that worked, the caller submits a
// request with the claim, and closes it afterwards.
func (e *Engine) Claim(ctx context.Context, from transfer.Handle) *Claim {
	return e.claim(ctx, from, true)
}

func (e *Engine) claim(ctx context.Context, from transfer.Handle, early bool) *Claim {
	c := &Claim{address: from.Address, cancelled: func() bool { return ctx.Err() != nil }}
	c.receiver, c.err = e.endpoint.Open(ctx, transfer.Ask{Identity: e.identity, From: from, Early: early, MaxPrompt: e.model.Config.MaxPositions})
	return c
}

// Prompt is the context worker's ids. It is nil if the claim failed, and the caller must make its own.
func (c *Claim) Prompt() []int32 {
	if c.err != nil {
		return nil
	}
	return c.receiver.Prompt()
}

// Unreachable says that the claim failed because nobody answered at the address.
func (c *Claim) Unreachable() bool {
	return c.err != nil && transfer.ReasonOf(c.err) == transfer.Unreachable
}

// Close gives the hold up, unless it has been fetched.
func (c *Claim) Close() {
	if c.err == nil {
		c.receiver.Close()
	}
}
