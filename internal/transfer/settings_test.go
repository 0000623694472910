package transfer_test

import (
	"bytes"
	"context"
	"errors"
	"io"
	"log/slog"
	"strings"
	"sync/atomic"
	"testing"

	"baton/internal/access"
	"baton/internal/config"
	"baton/internal/testcert"
	"baton/internal/transfer"
	"baton/internal/transfer/transfertest"
)

var prompt = transfer.Range{To: 100}

func start(t *testing.T, settings transfer.Settings) *transfertest.Worker {
	w := transfertest.Setup{Settings: settings}.Start(t)
	w.Fill(1, prompt)
	return w
}

// expectFetched has a new worker take the hold, all of it by TCP.
func expectFetched(t *testing.T, settings transfer.Settings, hold transfer.Handle) {
	t.Helper()
	to := transfertest.Setup{Settings: settings}.Start(t)
	if _, moved, err := to.Fetch(t.Context(), hold, 0); err != nil || moved[transfer.TCP] != to.Bytes(prompt.To) {
		t.Fatalf("got %v, %v", moved, err)
	}
	to.Expect(1, prompt)
}

func expectFailed(t *testing.T, settings transfer.Settings, hold transfer.Handle, words string) {
	t.Helper()
	to := transfertest.Setup{Settings: settings}.Start(t)
	if _, _, err := to.Fetch(t.Context(), hold, 0); err == nil || !strings.Contains(err.Error(), words) || to.Written.Load() > 0 {
		t.Errorf("got %v and %d bytes, want %q", err, to.Written.Load(), words)
	}
}

// farTransport is a simulated transport that reaches nobody.
type farTransport struct {
	transfer.Channel
	cannotOpen bool
}

var errFar = errors.New("too far")

func (farTransport) Name() string                          { return "far" }
func (farTransport) Close() error                          { return nil }
func (farTransport) Descriptor() []byte                    { return nil }
func (farTransport) Connect(context.Context, []byte) error { return errFar }

func (f farTransport) Open(transfer.End, int) (transfer.Channel, error) {
	if f.cannotOpen {
		return nil, errFar
	}
	return f, nil
}

func TestOnlyTheDefaultBackendFallsToTCP(t *testing.T) {
	far := func(cannotOpen, orTCP bool) transfer.Settings {
		return transfer.Settings{Backend: transfer.Backend{Transport: farTransport{cannotOpen: cannotOpen}, OrTCP: orTCP}}
	}
	defaults := []transfer.Settings{far(false, true), far(true, true), {}}
	for _, from := range defaults {
		for _, to := range defaults {
			expectFetched(t, to, start(t, from).Hold(prompt.To).Handle)
		}
	}
	named := far(false, false)
	for _, pair := range [][2]transfer.Settings{{named, named}, {named, defaults[0]}, {defaults[0], named}, {named, far(true, false)}} {
		expectFailed(t, pair[1], start(t, pair[0]).Hold(prompt.To).Handle, "too far")
	}
	expectFailed(t, transfer.Settings{}, start(t, named).Hold(prompt.To).Handle, "(context [far], generation [tcp])")

	digest := func(s transfer.Settings) string { return transfer.Identity{}.Digest(s.Backend) }
	if digest(defaults[0]) != digest(transfer.Settings{}) || digest(named) == digest(transfer.Settings{}) {
		t.Error("the digest does not tell which backends can be paired")
	}
}

func TestAFetchNeedsTheKeyAndAFailedOneSparesTheHold(t *testing.T) {
	from := start(t, transfer.Settings{AuthKey: "right"})
	hold := from.Hold(prompt.To).Handle
	for _, key := range []string{"", "wrong"} {
		expectFailed(t, transfer.Settings{AuthKey: key}, hold, "internal_request_auth_key")
	}
	if refused := from.Refused(transfer.Unauthorized); refused != 2 {
		t.Errorf("%d refusals were counted", refused)
	}
	expectFetched(t, transfer.Settings{AuthKey: "right"}, hold)
}

func secured(files testcert.Files) (s transfer.Settings) {
	guard := must(access.New(config.Access{TLS: config.TLS{CertFile: files.Cert, KeyFile: files.Key, CAFile: files.CA}}, slog.New(slog.DiscardHandler)))
	s.ServerTLS, s.ClientTLS = guard.TransferTLS()
	return s
}

func TestTLSCoversControlAndLanes(t *testing.T) {
	settings := secured(testcert.New(t))
	from := start(t, settings)
	hold := from.Hold(prompt.To).Handle
	expectFailed(t, secured(testcert.New(t)), hold, "certificate")
	expectFailed(t, transfer.Settings{}, hold, "")
	expectFailed(t, settings, start(t, transfer.Settings{}).Hold(prompt.To).Handle, "TLS")

	var handshakes atomic.Int32
	hold.Address = transfertest.StartRelay(t, hold.Address, 0, func(to io.Writer, from io.Reader) bool {
		var first bytes.Buffer
		_, _ = io.CopyN(&first, from, 2)
		if first.String() == "\x16\x03" {
			handshakes.Add(1)
		}
		_, _ = first.WriteTo(to)
		return true
	}).Address
	if expectFetched(t, settings, hold); handshakes.Load() != 2 {
		t.Errorf("%d connections began with a handshake, want both", handshakes.Load())
	}
}

// I3: the leader and its other ranks are on [::1].
func TestI3_RanksAreReachedOverIPv6(t *testing.T) {
	from := transfertest.Setup{Address: "[::1]:0", Tensor: 2}.Start(t)
	from.Fill(1, prompt)
	expectFetched(t, transfer.Settings{}, from.Hold(prompt.To).Handle)
}

func TestLaterHandOversDialNothing(t *testing.T) {
	from, to := start(t, transfer.Settings{}), start(t, transfer.Settings{})
	var connections atomic.Int32
	relay := transfertest.StartRelay(t, from.Address, 0, func(io.Writer, io.Reader) bool { return connections.Add(1) > 0 })
	for range 5 {
		if _, _, err := to.Fetch(t.Context(), transfer.Handle{Address: relay.Address, Ticket: from.Hold(prompt.To).Ticket}, 0); err != nil {
			t.Fatal(err)
		}
	}
	if connections.Load() != 2 {
		t.Errorf("%d connections were made, want one for control and one lane", connections.Load())
	}
}
