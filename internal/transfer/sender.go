package transfer

import (
	"cmp"
	"context"
	"net"
	"time"
)

// Sender is the context worker's side of the control connections.
type Sender struct {
	Identity Identity
	Holds    Holds
}

// control is the sender's end of one control connection.
type control struct {
	*Sender
	*link
	endpoint *Endpoint
	// frames is closed when the connection ends, which a sender that waits must notice.
	frames  chan frame
	readErr error
}

func (s *Sender) serve(e *Endpoint, l *link, next frame) {
	c := &control{Sender: s, link: l, endpoint: e, frames: make(chan frame)}
	go c.listen()
	for open := true; open && c.handOver(next) == nil; {
		select {
		case next, open = <-c.frames:
		case <-time.After(2 * idleTimeout):
			open = false
		}
	}
	l.hangUp()
	for range c.frames { //nolint:revive // lets listen end
	}
}

func (c *control) listen() {
	defer close(c.frames)
	for {
		f, err := c.next(maxMessageBytes, time.Time{})
		if c.readErr = err; err != nil {
			return
		}
		c.frames <- f
	}
}

func (c *control) handOver(first frame) (err error) {
	e := c.endpoint
	var greeting hello
	if err := first.decode(kindHello, &greeting); err != nil {
		return e.refuse(c.link, err)
	}
	if err := authorize(e.settings.AuthKey, greeting); err != nil {
		return e.refuse(c.link, err)
	}
	renewal := time.NewTicker(min(c.timeout, milliseconds(greeting.TimeoutMillis)) / renewalsPerLease)
	defer renewal.Stop()
	ctx, interrupt := context.WithCancel(context.Background())
	defer interrupt()
	hold, err := c.awaitHold(greeting, interrupt, renewal.C)
	if err != nil {
		return err
	}
	unwatch := context.AfterFunc(ctx, c.hangUp)
	defer func() {
		// The receiver may have sent its next hello already. Left unanswered, it sends that again.
		if !unwatch() && err == nil {
			err = net.ErrClosed
		}
	}()

	// A pair that can never work ends the hold too, so that it is not left to expire.
	d := &delivery{control: c, hold: hold, offer: Offer{Pass: NewTicket(), Owner: hold.Owner, Tokens: len(hold.Prompt), Blocks: hold.Blocks, Stored: hold.Stored}}
	defer func() { hold.End(d.Delivery, err) }()
	_, noTransport := e.settings.Backend.choose(greeting.Transports)
	if err := cmp.Or(c.Identity.accept(greeting), noTransport); err != nil {
		return e.refuse(c.link, err)
	}
	defer hold.Ranks.Withdraw(d.offer.Pass)
	return d.run(renewal.C)
}

// awaitHold keeps an early receiver waiting while its prompt is queued, or
// for one lease if the request that makes the hold has not come.
func (c *control) awaitHold(greeting hello, interrupt func(), renewal <-chan time.Time) (hold *Hold, err error) {
	defer func() {
		if hold == nil {
			c.Holds.Leave(greeting.Ticket)
		}
	}()
	for deadline := time.Now().Add(c.timeout); ; {
		hold, changed := c.Holds.Claim(greeting.Ticket, interrupt)
		if hold != nil {
			return hold, nil
		}
		if c.Holds.Coming(greeting.Ticket) {
			deadline = time.Now().Add(c.timeout)
		}
		if changed == nil || !greeting.Early || time.Now().After(deadline) {
			return nil, c.endpoint.refuse(c.link, Errorf(WrongTicket,
				"no hold has this ticket: it expired (see kv_transfer_timeout_ms), was released or was fetched already"))
		}
		select {
		case <-changed:
		case <-c.frames:
			return nil, Errorf(Cut, "the receiver stopped waiting")
		case <-renewal:
			if err := c.signal(kindRenew); err != nil {
				return nil, err
			}
		}
	}
}
