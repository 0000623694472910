package kvevents

import (
	"bufio"
	"bytes"
	"context"
	"fmt"
	"net"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"baton/internal/testevents"
)

// diary is a Handler that writes down what it hears. A batch is known by its first hash.
type diary struct {
	mu      sync.Mutex
	entries []string
}

func (d *diary) add(entry any) {
	d.mu.Lock()
	defer d.mu.Unlock()
	d.entries = append(d.entries, fmt.Sprint(entry))
}

func (d *diary) Reached(err error) {
	if err != nil {
		d.add("unreachable")
	}
}
func (d *diary) Reset(whole bool)    { d.add(map[bool]string{true: "whole", false: "reset"}[whole]) }
func (d *diary) Take(events []Event) { d.add(events[0].Hashes[0]) }
func (d *diary) Note(fault Fault, _ error) {
	d.add([]string{Repeat: "repeat", FilledGap: "filled", Gap: "gap", Restart: "restart", Undecodable: "undecodable"}[fault])
}

// expect lets some time pass, and checks what has been heard since the last call.
func (d *diary) expect(t *testing.T, wait time.Duration, want string) {
	t.Helper()
	time.Sleep(wait) // on synctest's clock
	synctest.Wait()
	d.mu.Lock()
	defer d.mu.Unlock()
	if got := strings.Join(d.entries, " "); got != want {
		t.Errorf("heard %q, want %q", got, want)
	}
	d.entries = nil
}

func follow(t *testing.T, p *testevents.Publisher, events, replay string) *diary {
	d := &diary{}
	dial := func(_ context.Context, _, address string) (net.Conn, error) { return p.Connect(address == "replay") }
	go Follow(t.Context(), Publisher{events, replay, dial}, d)
	synctest.Wait()
	return d
}

func numbered(n int) []byte { return testevents.Batch(testevents.Removed(n, 1)) }

func TestReplayBringsWhatWasMissed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &testevents.Publisher{Patience: 2}
		for n := range 5 {
			p.Drop(numbered(n))
		}
		d := follow(t, p, "events", "replay")
		d.expect(t, 3*replayPatience, "whole 0 1 2 3 4")

		p.Drop(numbered(5))
		p.Publish(numbered(6))
		d.expect(t, 2*replayPatience, "5 6 filled")
		p.Repeat()
		d.expect(t, 0, "repeat")

		p.Cut()
		p.Drop(numbered(7))
		d.expect(t, redialPause, "7")

		p.Drop(numbered(8))
		p.Forget()
		p.Drop(numbered(9))
		p.Publish(numbered(10))
		d.expect(t, 2*replayPatience, "gap reset reset 9 10")
	})
}

func TestARestartIsSeenEvenIfTheNumbersHaveCaughtUp(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &testevents.Publisher{}
		d := follow(t, p, "events", "replay")
		p.Publish(numbered(0))
		d.expect(t, 0, "whole 0")
		p.Restart()
		p.Drop(numbered(10))
		p.Drop(numbered(11))
		d.expect(t, redialPause, "restart reset whole 10 11")
		p.Stop()
		d.expect(t, redialPause, "restart reset unreachable")
		p.Restart()
		d.expect(t, redialPause, "")
		p.Publish(numbered(20))
		d.expect(t, 0, "whole 20")
	})
}

func TestWithoutReplayAGapCostsAll(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &testevents.Publisher{}
		p.Drop(numbered(0))
		d := follow(t, p, "events", "")
		p.Publish(numbered(1))
		d.expect(t, 0, "reset 1")
		p.Drop(numbered(2))
		p.Publish(numbered(3))
		d.expect(t, 0, "gap reset reset 3")
		p.Cut()
		d.expect(t, redialPause, "restart reset")
	})
}

func TestNonsenseCostsAllThatWasKnownAndNoMore(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		p := &testevents.Publisher{}
		d := follow(t, p, "events", "")
		p.Publish([]byte("not MessagePack"))
		p.Publish(numbered(1))
		d.expect(t, 0, "whole undecodable reset 1")
		for _, nonsense := range []string{"\x00\x02hi", "\x02\x7f\xff\xff\xff\xff\xff\xff\xff", strings.Repeat("\x01\x00", maxFrames)} {
			p.Write([]byte(nonsense))
			d.expect(t, redialPause, "undecodable reset")
			p.Publish(numbered(2))
			d.expect(t, 0, "reset 2")
		}
	})
}

func TestSwappedPortsAreRefused(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		follow(t, &testevents.Publisher{}, "replay", "events").expect(t, 0, "unreachable")
	})
}

func FuzzFrames(f *testing.F) {
	f.Add([]byte("\x01\x00\x04\x04PING\x03\x00\x00\x00\x00\x00\x00\x00\x0812345678\x00\x01a"))
	f.Fuzz(func(t *testing.T, data []byte) {
		if b, err := receiveBatch(&socket{reader: bufio.NewReader(bytes.NewReader(data))}); err == nil && !bytes.Contains(data, b.payload) {
			t.Errorf("got a payload that was not sent: %q", b.payload)
		}
	})
}
