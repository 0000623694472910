package transfer

import (
	"context"
	"net"
	"strings"
	"time"

	"golang.org/x/sync/errgroup"
)

// Receiver is the generation worker's side of one hand-over.
type Receiver struct {
	endpoint *Endpoint
	address  string
	control  *lane
	ctx      context.Context
	cancel   context.CancelFunc
	unwatch  func() bool // keeps the connection open when ctx ends

	prompt  []int32
	lease   time.Duration
	pass    Ticket
	senders []Member
}

// Ask is what a receiver asks for.
type Ask struct {
	Identity Identity
	From     Handle
	// Early has the sender wait for a hold that does not exist yet.
	Early     bool
	MaxPrompt int // tokens
}

// Open claims a hold, whose KV may still be in the making. The hand-over is given up when ctx ends.
func (e *Endpoint) Open(ctx context.Context, ask Ask) (_ *Receiver, err error) {
	r := &Receiver{endpoint: e, address: ask.From.Address}
	r.ctx, r.cancel = context.WithCancel(ctx)
	r.control, err = e.connect(r.ctx, &e.controls, r.address, func(l *lane) error {
		r.unwatch = context.AfterFunc(r.ctx, l.hangUp)
		return r.greet(l.link, ask)
	})
	if err != nil {
		r.Close()
		return nil, err
	}
	return r, nil
}

func (r *Receiver) greet(l *link, ask Ask) error {
	settings, greeting := &r.endpoint.settings, ask.Identity.greet()
	greeting.Ticket, greeting.Proof = ask.From.Ticket, prove(settings.AuthKey, ask.From.Ticket)
	greeting.Early, greeting.TimeoutMillis, greeting.Transports = ask.Early, settings.Timeout.Milliseconds(), settings.Backend.transports()
	if err := l.send(kindHello, greeting); err != nil {
		return err
	}
	var opened open
	if err := l.expect(kindOpen, &opened, maxOpenBytes(ask.MaxPrompt)); err != nil {
		return err
	}
	r.prompt, r.lease, r.pass, r.senders = unpackIDs(opened.Prompt), milliseconds(opened.LeaseMillis), opened.Pass, opened.Members
	if len(r.prompt) == 0 {
		return Errorf(Corrupt, "the hold has no prompt")
	}
	host, _, _ := net.SplitHostPort(r.address) // it was dialled
	for i, sender := range r.senders {
		if port, sameHost := strings.CutPrefix(sender.Address, ":"); sameHost {
			r.senders[i].Address = net.JoinHostPort(host, port)
		} else if sender.Address == "" {
			r.senders[i].Address = r.address
		}
	}
	return nil
}

// Prompt is the ids whose KV the hold has.
func (r *Receiver) Prompt() []int32 { return r.prompt }

// RenewEvery is how often a receiver that waits for room must call Renew.
func (r *Receiver) RenewEvery() time.Duration {
	return min(r.lease, r.endpoint.settings.Timeout) / renewalsPerLease
}

// Renew starts the lease anew.
func (r *Receiver) Renew() error { return r.control.signal(kindRenew) }

// Room is where a prompt's KV is to go.
type Room struct {
	Ranks  Ranks
	Blocks []int32
	Cached int // leading positions that the blocks have already, as far as each layer needs them
	// ResultTokens is the most first tokens and scores that the result may have.
	ResultTokens int
	// Annex is asked for if it has a name. The sender may have none to give.
	Annex Annex
}

// Receive fills the room. It returns when nothing writes the blocks any more, and
// after an error nothing that was written may be used.
func (r *Receiver) Receive(room Room) (result Result, moved Moved, err error) {
	lacking := Range{room.Cached, len(r.prompt)}
	if err := r.control.send(kindWant, want{lacking, room.Annex.Name}); err != nil {
		return Result{}, nil, err
	}
	both, ctx := errgroup.WithContext(r.ctx)
	both.Go(func() (err error) {
		moved, err = room.Ranks.Pull(ctx, Pull{Pass: r.pass, Senders: r.senders, Positions: lacking, Blocks: room.Blocks})
		return err
	})
	both.Go(func() (err error) {
		defer context.AfterFunc(ctx, r.control.hangUp)()
		f, err := r.receiveAnnex(room.Annex, lacking, maxMessageBytes+room.ResultTokens*maxScoredTokenBytes)
		if err != nil {
			return err
		}
		var last trailer
		if err = f.decode(kindTrailer, &last); err == nil {
			result, err = last.result()
		}
		return err
	})
	if err := r.renewDuring(both.Wait); err != nil {
		return Result{}, nil, err
	}
	// The KV is whole whether or not this arrives, and closing ends the hold too.
	if r.control.send(kindAcknowledge, acknowledgement{moved}) == nil && r.unwatch() {
		r.endpoint.controls.put(r.address, r.control)
	}
	return result, moved, nil
}

func (r *Receiver) renewDuring(wait func() error) error {
	done := make(chan error, 1)
	go func() { done <- wait() }()
	renewal := time.NewTicker(r.RenewEvery())
	defer renewal.Stop()
	for {
		select {
		case err := <-done:
			return err
		case <-renewal.C:
			_ = r.Renew() // if the sender has gone, its lanes end too
		}
	}
}

// Close gives the hand-over up, unless it is complete. It may be called at any time.
func (r *Receiver) Close() { r.cancel() }
