//go:build integration

package backend

import (
	"strings"
	"syscall"
	"testing"
	"time"

	"baton/internal/config"
	"baton/internal/transfer"
)

var (
	whole = []transfer.Span{{Length: regionSize}}
	// mixed has messages that a library sends at once, and one that waits for its receiver.
	mixed = []transfer.Span{{Offset: 7, Length: 1}, {Offset: 4096, Length: 900_000}, {Offset: 100, Length: 3000}}
)

// short is the timeout of a call that cannot succeed.
const short = 200 * time.Millisecond

var libraries = []string{config.BackendUCX, config.BackendNIXL, config.BackendMPI}

// onEach runs a test with what the library picks within a host, and with its TCP.
func onEach(t *testing.T, backends []string, test func(t *testing.T, backend string)) {
	for _, backend := range backends {
		t.Run(backend, func(t *testing.T) { test(t, backend) })
		t.Run(backend+"_over_TCP", func(t *testing.T) {
			t.Setenv("UCX_TLS", "tcp,self")
			t.Setenv("UCX_NET_DEVICES", "lo")
			t.Setenv("MPIR_CVAR_NOLOCAL", "1")
			test(t, backend)
		})
	}
}

// link is a channel between two puppets.
type link struct {
	from, to puppet
	id       int
}

func connect(from, to puppet, id int) link {
	from.t.Helper()
	sending := from.must("Open", Order{Channel: id, End: transfer.Sending})
	receiving := to.must("Open", Order{Channel: id, End: transfer.Receiving})
	from.must("Connect", Order{Channel: id, Peer: receiving.Descriptor})
	to.must("Connect", Order{Channel: id, Peer: sending.Descriptor})
	return link{from, to, id}
}

func (l link) expectCarries(seed byte, spans []transfer.Span) {
	t := l.from.t
	t.Helper()
	order := Order{Channel: l.id, Seed: seed, Spans: spans}
	l.from.must("Fill", order)
	sent := l.from.begin("Send", order)
	l.to.must("Receive", order)
	if err := l.from.finish(sent); err != nil {
		t.Fatal(err)
	}
	l.expectEqual(spans)
}

func (l link) expectEqual(spans []transfer.Span) {
	l.from.t.Helper()
	if order := (Order{Channel: l.id, Spans: spans}); l.from.must("Sum", order).Checksum != l.to.must("Sum", order).Checksum {
		l.from.t.Error("the two ends have different bytes")
	}
}

func (l link) close() {
	l.from.must("Close", Order{Channel: l.id})
	l.to.must("Close", Order{Channel: l.id})
}

func TestLibrariesCarryBytesBetweenProcessesAndThenRest(t *testing.T) {
	onEach(t, libraries, func(t *testing.T, backend string) {
		p := startPuppets(t, backend, 2)
		for round := range byte(3) {
			there, back := connect(p[0], p[1], 0), connect(p[1], p[0], 1)
			there.expectCarries(round, mixed)
			back.expectCarries(round+10, whole)
			there.close()
			back.expectCarries(round+20, mixed)
			back.close()
		}
		connect(p[0], p[1], 0).expectCarries(30, whole)
		p[0].must("Fault", Order{})

		// A spinning thread would use all of this time, and load only makes it use less.
		const rest = 500 * time.Millisecond
		before := []*Answer{p[0].must("Describe", Order{}), p[1].must("Describe", Order{})}
		time.Sleep(rest)
		for i, earlier := range before {
			if used := p[i].must("Describe", Order{}).CPU - earlier.CPU; used > rest/5 {
				t.Errorf("an idle process used %s of CPU in %s", used, rest)
			}
		}
	})
}

// The receiver gives up on a frozen sender and takes other KV; then the sender wakes and its bytes arrive.
func TestA4_LateBytesFromAFrozenSenderLandNowhere(t *testing.T) {
	onEach(t, libraries, func(t *testing.T, backend string) {
		p := startPuppets(t, backend, 3)
		sender, receiver, other := p[0], p[1], p[2]
		late := connect(sender, receiver, 0)
		late.expectCarries(1, whole)
		sender.must("Fill", Order{Seed: 2})
		sender.signal(syscall.SIGSTOP)
		time.Sleep(short) // a signal is not delivered at once
		// With shared memory a one-sided read needs no help, and succeeds.
		if err := receiver.try("Receive", Order{Spans: mixed, Timeout: short}); err == nil && backend != config.BackendNIXL {
			t.Error("bytes came from a frozen process")
		}
		receiver.must("Close", Order{})
		next := connect(other, receiver, 1)
		next.expectCarries(3, whole)

		sender.signal(syscall.SIGCONT)
		// The receiver discards them, so that the sender's library is not left holding them.
		sender.must("Send", Order{Spans: mixed})
		sender.must("Close", Order{})
		connect(sender, receiver, 2).expectCarries(4, whole)
		next.expectEqual(whole)
	})
}

func TestASenderGivesUpOnAFrozenReceiver(t *testing.T) {
	onEach(t, libraries, func(t *testing.T, backend string) {
		p := startPuppets(t, backend, 3)
		sender, receiver, other := p[0], p[1], p[2]
		connect(sender, receiver, 0).expectCarries(1, whole)
		receiver.signal(syscall.SIGSTOP)
		_ = sender.try("Send", Order{Spans: whole, Timeout: short}) // a library may buffer it, or have nothing to do
		sender.must("Close", Order{})
		next := connect(sender, other, 1)
		next.expectCarries(2, whole)

		receiver.signal(syscall.SIGCONT)
		late := Order{Spans: whole, Timeout: short}
		if receiver.try("Receive", late) == nil && receiver.must("Sum", late).Checksum == sender.must("Sum", Order{Channel: 1, Spans: whole}).Checksum {
			t.Error("a late receiver got another channel's bytes")
		}
		receiver.must("Close", Order{})
		connect(sender, receiver, 2).expectCarries(3, mixed)
	})
}

// A peer is killed with a transfer under way, at either end. Under MPI the launcher then ends the job.
func TestC2_ALibraryOutlivesItsPeer(t *testing.T) {
	onEach(t, []string{config.BackendUCX, config.BackendNIXL}, func(t *testing.T, backend string) {
		p := startPuppets(t, backend, 3)
		survivor, victim, other := p[0], p[1], p[2]
		connect(survivor, victim, 0).expectCarries(1, whole)
		connect(victim, survivor, 1).expectCarries(2, whole)
		unused := victim.must("Open", Order{Channel: 2, End: transfer.Receiving})
		_ = victim.try("Send", Order{Channel: 1, Spans: whole, Timeout: short}) // announced, and not yet taken
		victim.signal(syscall.SIGKILL)
		for victim.try("Describe", Order{}) == nil {
		}

		survivor.must("Open", Order{Channel: 2, End: transfer.Sending})
		_ = survivor.try("Connect", Order{Channel: 2, Peer: unused.Descriptor})
		for id, method := range []string{"Send", "Receive", "Send"} {
			_ = survivor.try(method, Order{Channel: id, Spans: whole, Timeout: short}) // what counts is that it returns
			survivor.must("Close", Order{Channel: id})
		}
		connect(survivor, other, 3).expectCarries(3, whole)
		connect(other, survivor, 4).expectCarries(4, mixed)
	})
}

func TestWorkersOfTwoMPIJobsAreRefused(t *testing.T) {
	one, another := startPuppets(t, config.BackendMPI, 1)[0], startPuppets(t, config.BackendMPI, 1)[0]
	one.must("Open", Order{End: transfer.Sending})
	err := one.try("Connect", Order{Peer: another.must("Open", Order{End: transfer.Receiving}).Descriptor})
	if err == nil || !strings.Contains(err.Error(), "another MPI job") {
		t.Errorf("got %v", err)
	}
}
