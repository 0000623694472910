package transfer

import (
	"bytes"
	"net"
	"testing"
	"time"
)

// annexAfter is what a receiver that lacks some positions stores of what send writes.
func annexAfter(t *testing.T, tokenBytes int, lacking Range, send func(*link) error) (stored []byte, err error) {
	near, far := net.Pipe()
	done := make(chan struct{})
	go func() {
		defer close(done)
		if l := newLink(far, time.Minute); send(l) == nil {
			_ = l.signal(kindTrailer) // a receiver that has refused is gone
		}
	}()
	r, next := &Receiver{control: &lane{link: newLink(near, time.Minute)}}, lacking.From
	_, err = r.receiveAnnex(Annex{TokenBytes: tokenBytes, Move: func(wire []byte, positions Range) {
		if positions.From != next || len(wire) != positions.Len()*tokenBytes {
			t.Errorf("%d bytes for %v came after position %d", len(wire), positions, next)
		}
		stored, next = append(stored, wire...), positions.To
	}}, lacking, maxMessageBytes)
	_ = near.Close()
	<-done
	return stored, err
}

func TestAnAnnexArrivesWholeOrIsNotSent(t *testing.T) {
	const tokenBytes = 50_000 // so that it takes several frames
	all, lacking := bytes.Repeat([]byte("0123456"), 2*tokenBytes), Range{3, 10}
	hold := &Hold{Annex: func([]int32, Range) Annex {
		return Annex{"ours", tokenBytes, func(wire []byte, positions Range) { copy(wire, all[positions.From*tokenBytes:]) }}
	}}
	for name, sent := range map[string][]byte{"ours": all[3*tokenBytes : 10*tokenBytes], "another": nil, "": nil} {
		got, err := annexAfter(t, tokenBytes, lacking, func(l *link) error {
			return (&delivery{control: &control{link: l}, hold: hold, wanted: want{lacking, name}}).sendAnnex(nil)
		})
		if err != nil || !bytes.Equal(got, sent) {
			t.Errorf("asking for %q gave %d bytes, want %d: %v", name, len(got), len(sent), err)
		}
	}
}

func TestAnAnnexThatDoesNotFitIsRefused(t *testing.T) {
	for _, c := range []struct{ tokenBytes, sent int }{{8, 0}, {8, 12}, {8, 24}, {0, 2}} {
		got, err := annexAfter(t, c.tokenBytes, Range{5, 7}, func(l *link) error { return l.write(kindAnnex, make([]byte, c.sent), nil) })
		if len(got) > 0 || ReasonOf(err) != Corrupt {
			t.Errorf("%+v: stored %d bytes, and ended with %v", c, len(got), err)
		}
	}
}
