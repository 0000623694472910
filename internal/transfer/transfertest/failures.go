package transfertest

import (
	"context"
	"strings"
	"testing"
	"time"

	"baton/internal/device"
	"baton/internal/transfer"
)

func expectFailure(t *testing.T, err error, reason transfer.Reason, words string) {
	t.Helper()
	if err == nil || transfer.ReasonOf(err) != reason || !strings.Contains(err.Error(), words) {
		t.Errorf("got %v, want a failure for %q that says %q", err, reason, words)
	}
}

// The sender stops answering. The receiver gives up when it is cancelled, or else by its own deadline.
func (s suite) lateBytesLandNowhere(t *testing.T) {
	for _, cancelled := range []bool{true, false} {
		all := transfer.Range{To: 100}
		if !cancelled {
			s.generation.Settings.Timeout = 200 * time.Millisecond
		}
		from, to := s.start(t)
		from.Fill(1, all)
		frozen, thaw := freeze(t, from)
		ctx, cancel := context.WithCancel(t.Context())
		h := from.Hold(all.To)
		done := fetchBeside(ctx, to, h)
		if cancelled {
			<-frozen
			cancel()
		}
		err := <-done
		cancel()
		if err == nil || !cancelled && !strings.Contains(err.Error(), "timeout") && transfer.ReasonOf(err) != transfer.TimedOut {
			t.Fatalf("the fetch ended with %v", err)
		}
		to.Fill(2, all) // the blocks go to another prompt
		thaw()
		from.Stop()
		to.Expect(2, all)
	}
}

// The other side keeps connections to the old process, which it must replace.
func (s suite) eitherSideMayRestart(t *testing.T) {
	all := transfer.Range{To: 50}
	from, to := s.start(t)
	s.handOver(t, from, to, 1, all)
	old := from.Hold(all.To)
	from.Stop()
	_, _, err := to.Fetch(t.Context(), from.Hold(all.To).Handle, 0)
	expectFailure(t, err, transfer.Unreachable, "transfer port")

	from = s.context.Start(t)
	s.handOver(t, from, to, 2, all)
	from.Stop()
	s.context.Address = from.Address // as with a fixed port
	from = s.context.Start(t)
	s.handOver(t, from, to, 3, all)
	_, _, err = to.Fetch(t.Context(), transfer.Handle{Address: from.Address, Ticket: old.Ticket}, 0)
	expectFailure(t, err, transfer.WrongTicket, "no hold")

	to.Stop()
	s.handOver(t, from, s.generation.Start(t), 4, all)
}

// A ticket is made up or replayed; a hold is taken away in the middle, and its blocks are reused.
func (s suite) anEndedHoldGivesNothing(t *testing.T) {
	all := transfer.Range{To: 100}
	s.context.Settings.MaxTokensInBuffer = 8 // so that there are many batches
	from, to := s.start(t)
	used := from.Hold(all.To)
	check(t, <-fetchBeside(t.Context(), to, used))
	read := from.Read.Load()
	for _, ticket := range []transfer.Ticket{used.Ticket, transfer.NewTicket()} {
		_, _, err := to.Fetch(t.Context(), transfer.Handle{Address: from.Address, Ticket: ticket}, 0)
		expectFailure(t, err, transfer.WrongTicket, "no hold")
	}
	if refused := from.Refused(transfer.WrongTicket); refused != 2 || from.Read.Load() != read {
		t.Errorf("%d refusals were counted and %d bytes read, want 2 and 0", refused, from.Read.Load()-read)
	}

	frozen, thaw := freeze(t, from)
	h := from.Begin(all.To)
	done := fetchBeside(t.Context(), to, h)
	await(t, "read", func() bool {
		from.announce(0, all)
		return isClosed(frozen)
	})
	h.Release()
	expectFailure(t, <-done, transfer.Cut, "")
	if len(h.Ended) > 0 {
		t.Fatal("the blocks were given up during a read")
	}
	thaw()
	if <-h.Ended == nil {
		t.Error("a released hold counts as handed over")
	}
	read = from.Read.Load()
	from.Fill(2, all)
	if from.Stop(); from.Read.Load() != read {
		t.Error("the next prompt's KV was read")
	}
}

func isClosed(c <-chan struct{}) bool {
	select {
	case <-c:
		return true
	default:
		return false
	}
}

// A byte is flipped; then the sender ends with only part of the KV made.
func (s suite) damageIsNoticed(t *testing.T) {
	all := transfer.Range{To: 96}
	from, to := s.start(t)
	from.OnRead.Store(new(func(kv []byte) { kv[len(kv)/2] ^= 1 }))
	h := from.Hold(all.To)
	expectFailure(t, <-fetchBeside(t.Context(), to, h), transfer.Corrupt, "checksum")
	if <-h.Ended == nil {
		t.Error("damaged KV was acknowledged")
	}
	from.OnRead.Store(nil)
	s.handOver(t, from, to, 1, all)

	written := to.Written.Load()
	done := fetchBeside(t.Context(), to, from.Begin(all.To))
	await(t, "a part arrived", func() bool {
		from.announce(1, all)
		return to.Written.Load() > written
	})
	from.Stop()
	expectFailure(t, <-done, transfer.Cut, "")
}

func (s suite) aMismatchIsRefused(t *testing.T) {
	from := s.context.Start(t)
	for words, change := range map[string]func(*transfer.Identity){
		"number of layers (context 4, generation 3)":          func(id *transfer.Identity) { id.Layout.Layers = 3 },
		"number of KV heads (context 2, generation 1)":        func(id *transfer.Identity) { id.Layout.Heads = 1 },
		"attention windows (context none, generation 9/none)": func(id *transfer.Identity) { id.Layout.Windows = []device.Window{{Size: 9}, {}, {Size: 9}, {}} },
		"latent size (context 0, generation 8)":               func(id *transfer.Identity) { id.Layout.LatentSize = 8 },
		"head size (context 16, generation 32)":               func(id *transfer.Identity) { id.Layout.HeadSize = 32 },
		"weights (context , generation new)":                  func(id *transfer.Identity) { id.Fingerprint.Weights = "new" },
		"model config (context , generation new)":             func(id *transfer.Identity) { id.Fingerprint.Config = "new" },
		"tokenizer (context , generation new)":                func(id *transfer.Identity) { id.Fingerprint.Tokenizer = "new" },
	} {
		other := s.generation
		change(&other.Identity)
		to, h := other.Start(t), from.Hold(10)
		expectFailure(t, <-fetchBeside(t.Context(), to, h), transfer.Mismatch, words)
		if <-h.Ended == nil || to.Identity.Digest(to.Settings.Backend) == from.Identity.Digest(from.Settings.Backend) {
			t.Errorf("%s: the hold was acknowledged, or the digests are equal", words)
		}
	}
	if refused := from.Refused(transfer.Mismatch); refused != 8 || from.Read.Load() != 0 {
		t.Errorf("%d refusals were counted and %d bytes read, want 8 and 0", refused, from.Read.Load())
	}
}
