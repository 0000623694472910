package transfer

import (
	"cmp"
	"context"
	"net"
	"time"
)

// Hold is a prompt's KV, whole or in the making. Its blocks are not reused before End is called.
type Hold struct {
	Prompt []int32
	Ranks  Ranks
	Owner  int32 // as in Offer
	Blocks []int32
	Stored int // leading positions that they have by now
	// Finished yields once, when the prompt has been read.
	Finished <-chan Finished
	// Annex, if set, is asked after that, with the blocks that it yielded.
	Annex func(blocks []int32, wanted Range) Annex
	// End is called when nothing reads the blocks any more. Its error is nil if the receiver acknowledged.
	End func(Delivery, error)
}

// Finished is the outcome of a hold's prefill.
type Finished struct {
	Result Result
	Blocks []int32
}

// Delivery is when a receiver asked for the KV, and what it says it got.
type Delivery struct {
	Asked time.Time
	Moved Moved
}

// Holds is where a sender finds the holds that receivers ask for.
type Holds interface {
	// Claim takes the hold, if its prompt has blocks; interrupt then ends the hand-over. If not,
	// changed fires when it is worth asking again, and is nil if the hold will never exist.
	Claim(ticket Ticket, interrupt func()) (hold *Hold, changed <-chan struct{})
	// Coming says that a request which will make the hold is under way.
	Coming(Ticket) bool
	// Leave says that a receiver has stopped waiting, without the hold.
	Leave(Ticket)
}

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

// delivery is a hand-over from open to acknowledgement.
type delivery struct {
	*control
	Delivery
	hold     *Hold
	offer    Offer
	wanted   want
	finished <-chan Finished // nil but between want and trailer
	trailed  bool
}

func (d *delivery) run(renewal <-chan time.Time) error {
	if err := d.hold.Ranks.Offer(d.offer); err != nil {
		return err
	}
	err := d.send(kindOpen, open{Prompt: packIDs(d.hold.Prompt), LeaseMillis: d.timeout.Milliseconds(), Pass: d.offer.Pass, Members: d.hold.Ranks.Members()})
	lease := time.NewTimer(d.timeout)
	defer lease.Stop()
	for err == nil {
		select {
		case f, open := <-d.frames:
			if !open {
				return d.readErr
			}
			if f.kind == kindAcknowledge && d.trailed {
				return d.acknowledged(f)
			}
			lease.Reset(d.timeout)
			err = d.hear(f)
		case finished := <-d.finished:
			err = d.finish(finished)
		case <-renewal:
			if d.finished != nil {
				err = d.signal(kindRenew)
			}
		case <-lease.C:
			err = errSilent
		}
	}
	return err
}

func (d *delivery) hear(f frame) error {
	if f.kind == kindRenew {
		return nil
	}
	var wanted want
	err := f.decode(kindWant, &wanted)
	if err == nil && (!d.Asked.IsZero() || !(Range{0, d.offer.Tokens}).covers(wanted.Positions)) {
		err = Errorf(Corrupt, "positions %v were asked for, and the hold has %d tokens to give once", wanted.Positions, d.offer.Tokens)
	}
	if err != nil {
		return d.endpoint.refuse(d.link, err)
	}
	d.Asked, d.wanted, d.finished = time.Now(), wanted, d.hold.Finished
	return nil
}

// acknowledged keeps only counts that are fit for metrics.
func (d *delivery) acknowledged(f frame) error {
	var got acknowledgement
	err := f.decode(kindAcknowledge, &got)
	d.Moved = Moved{}
	for _, transport := range d.endpoint.settings.Backend.transports() {
		d.Moved[transport] = max(got.Moved[transport], 0)
	}
	return err
}

// finish offers the whole prompt, since a rank may have missed the news of a step that was running.
func (d *delivery) finish(finished Finished) error {
	d.finished, d.trailed = nil, true
	if d.offer.Stored < d.offer.Tokens {
		d.offer.Blocks, d.offer.Stored = finished.Blocks, d.offer.Tokens
		if err := d.hold.Ranks.Offer(d.offer); err != nil {
			return err
		}
	}
	if err := d.sendAnnex(finished.Blocks); err != nil {
		return err
	}
	return d.send(kindTrailer, newTrailer(finished.Result))
}
