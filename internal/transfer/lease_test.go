package transfer

import (
	"cmp"
	"io"
	"net"
	"testing"
	"testing/synctest"
	"time"

	"baton/internal/device"
)

// openOnPipe greets a sender within the test's bubble.
func openOnPipe(t *testing.T, hold oneHold, early bool) (*Receiver, error) {
	near, far := net.Pipe()
	hold.Endpoint = newTestEndpoint(t)
	go hold.serve(far, hold.sender())
	e := newTestEndpoint(t)
	e.controls.put("pipe", &lane{link: newLink(near, lease)})
	return e.Open(t.Context(), Ask{Identity: Identity{Layout: layout}, From: Handle{Address: "pipe"}, Early: early, MaxPrompt: tokens})
}

func TestALeaseLastsAsLongAsItIsRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		hold := oneHold{ended: make(chan error, 1)}
		r, err := openOnPipe(t, hold, false)
		for i := 0; i < 10 && err == nil; i++ {
			time.Sleep(r.RenewEvery())
			err = r.Renew()
		}
		if err != nil {
			t.Fatal(err)
		}
		silent := time.Now()
		if err := <-hold.ended; ReasonOf(err) != TimedOut || time.Since(silent) != lease {
			t.Errorf("got %v after %s", err, time.Since(silent))
		}
	})
}

func TestAnEarlyReceiverWaitsOnlyForAHoldThatIsComing(t *testing.T) {
	for _, c := range []struct {
		after              time.Duration
		early, coming, got bool
	}{{lease / 2, true, false, true}, {10 * lease, true, true, true}, {10 * lease, true, false, false}, {time.Second, false, true, false}} {
		synctest.Test(t, func(t *testing.T) {
			_, err := openOnPipe(t, oneHold{from: time.Now().Add(c.after), coming: c.coming}, c.early)
			if (err == nil) != c.got || err != nil && ReasonOf(err) != WrongTicket {
				t.Errorf("%+v: got %v", c, err)
			}
		})
	}
}

// hastyRelease releases each hold just as it is acknowledged.
type hastyRelease struct {
	oneHold
	claims *int
}

func (h hastyRelease) Claim(ticket Ticket, interrupt func()) (*Hold, <-chan struct{}) {
	*h.claims++
	hold, _ := h.oneHold.Claim(ticket, interrupt)
	hold.End = func(Delivery, error) {
		synctest.Wait() // until the next hello has been read
		interrupt()
	}
	return hold, nil
}

func TestAConnectionThatAReleaseHasCutSpendsNoOtherTicket(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		holds := hastyRelease{oneHold{Endpoint: newTestEndpoint(t)}, new(int)}
		go holds.serve(far, &Sender{Identity: Identity{Layout: layout}, Holds: holds})
		l := newLink(near, lease)
		if err := cmp.Or(
			l.send(kindHello, goodHello), l.expect(kindOpen, nil, maxMessageBytes), l.send(kindWant, want{}),
			l.expect(kindTrailer, nil, maxMessageBytes), l.send(kindAcknowledge, acknowledgement{}), l.send(kindHello, goodHello),
		); err != nil {
			t.Fatal(err)
		}
		_, _ = io.ReadAll(near)
		if synctest.Wait(); *holds.claims != 1 {
			t.Errorf("%d holds were claimed", *holds.claims)
		}
	})
}

// A prefill may take many times kv_transfer_timeout_ms.
func TestALaneOutlastsASlowPrefill(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		from, to := newTestEndpoint(t), newTestEndpoint(t)
		near, far := net.Pipe()
		go from.serve(far, nil)
		to.lanes.put("pipe", &lane{link: newLink(near, lease)})
		_ = from.Offer(Offer{Pass: pass, Tokens: tokens, Blocks: blocks})
		time.AfterFunc(10*lease, func() { from.Stored([]device.Segment{{Rows: tokens, Blocks: blocks}}, 1) })
		moved, err := to.Pull(t.Context(), Pull{Pass: pass, Senders: []Member{{"pipe", whole}}, Positions: Range{0, tokens}, Blocks: blocks})
		if err != nil || moved[TCP] != 2*tokens*tokenBytes {
			t.Errorf("got %v, %v", moved, err)
		}
	})
}

func TestAnIdleConnectionIsClosed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		near, far := net.Pipe()
		e, began := newTestEndpoint(t), time.Now()
		e.lanes.put("pipe", &lane{link: newLink(near, lease)})
		_, _ = io.ReadAll(far)
		if time.Since(began) != idleTimeout || e.lanes.take("pipe") != nil {
			t.Errorf("it was closed after %s, or is still kept", time.Since(began))
		}
	})
}
