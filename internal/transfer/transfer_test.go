package transfer

import (
	"bytes"
	"context"
	"encoding/json/v2"
	"errors"
	"io"
	"math"
	"net"
	"os"
	"reflect"
	"slices"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"baton/internal/device"
)

const testLease = 10 * time.Second

var (
	testIdentity = Identity{
		Fingerprint: Fingerprint{Weights: "w", Config: "c", Tokenizer: "t"},
		Layout:      device.CacheLayout{Layers: 2, Heads: 1, HeadSize: 2, TokensPerBlock: 4},
	}
	testTicket = Ticket{1, 2, 3}
	testPrompt = []int32{5, 6, 7, 8, 9}
	testFirst  = device.Token{
		Candidate: device.Candidate{ID: 3, LogProb: -0.1}, Rank: 1, Count: 2,
		Alternatives: [device.MaxAlternatives]device.Candidate{{ID: 3, LogProb: -0.1}, {ID: 4, LogProb: float32(math.Inf(-1))}},
	}
)

var testResult = Result{First: []device.Token{testFirst, {}}, Scores: []device.Token{testFirst}, Seed: math.MaxUint64, CachedTokens: 4}

func testAsk(id Identity) Ask {
	return Ask{Identity: id, Ticket: testTicket, MaxPrompt: len(testPrompt), Timeout: testLease}
}

// lateHold is a hold under testTicket, which exists once made is closed.
type lateHold struct {
	hold   *Hold
	made   chan struct{}
	coming bool
}

func (h lateHold) Coming(Ticket) bool { return h.coming }

func (h lateHold) Claim(ticket Ticket) (*Hold, <-chan struct{}) {
	select {
	case <-h.made:
		if ticket == testTicket {
			return h.hold, nil
		}
		return nil, nil
	default:
		return nil, h.made
	}
}

// patternKV is KV in which every layer and position differs.
func patternKV(layout device.CacheLayout, layer, from, to int) (kv []byte) {
	for position := from; position < to; position++ {
		kv = append(kv, bytes.Repeat([]byte{byte(layer<<6 + position)}, layout.WireBytesPerToken())...)
	}
	return kv
}

// send serves the test hold on conn, and reports how that ended.
func send(ctx context.Context, conn net.Conn, id Identity) <-chan error {
	made := make(chan struct{})
	close(made)
	return sendLate(ctx, conn, id, lateHold{made: made})
}

func sendLate(ctx context.Context, conn net.Conn, id Identity, late lateHold) <-chan error {
	late.hold = &Hold{Prompt: testPrompt, Result: testResult, Read: func(dst []byte, layer, from, to int) uint32 {
		copy(dst, patternKV(id.Layout, layer, from, to))
		return checksum(dst)
	}}
	ended := make(chan error, 1)
	go func() {
		sender := Sender{Identity: id, Lease: testLease}
		ended <- sender.Send(ctx, conn, late)
	}()
	return ended
}

// receive fetches the test hold from a position on, and returns each layer's KV.
func receive(ctx context.Context, conn net.Conn, id Identity, from int) ([][]byte, Result, error) {
	r, err := Open(ctx, conn, testAsk(id))
	if err != nil {
		return nil, Result{}, err
	}
	defer r.Close()
	layers := make([][]byte, id.Layout.Layers)
	first, err := r.Receive(from, 3, func(src []byte, layer, _, _ int) uint32 {
		layers[layer] = append(layers[layer], src...)
		return checksum(src)
	})
	return layers, first, err
}

// tappedConn records what is read from it.
type tappedConn struct {
	net.Conn
	read bytes.Buffer
}

func (c *tappedConn) Read(p []byte) (int, error) { return io.TeeReader(c.Conn, &c.read).Read(p) }

// recordedConn plays back one side of a conversation, and ignores the other.
type recordedConn struct {
	net.Conn
	io.Reader
}

func replay(recording []byte) net.Conn { return recordedConn{Reader: bytes.NewReader(recording)} }

func (c recordedConn) Read(p []byte) (int, error)     { return c.Reader.Read(p) }
func (recordedConn) Write(p []byte) (int, error)      { return len(p), nil }
func (recordedConn) Close() error                     { return nil }
func (recordedConn) SetReadDeadline(time.Time) error  { return nil }
func (recordedConn) SetWriteDeadline(time.Time) error { return nil }

// record returns what the sender and the receiver say in a good hand-over.
func record(tb testing.TB) (sender, receiver []byte) {
	a, b := net.Pipe()
	atSender, atReceiver := &tappedConn{Conn: a}, &tappedConn{Conn: b}
	ended := send(tb.Context(), atSender, testIdentity)
	_, _, err := receive(tb.Context(), atReceiver, testIdentity, 0)
	if err := errors.Join(err, <-ended); err != nil {
		tb.Fatal(err)
	}
	return atReceiver.read.Bytes(), atSender.read.Bytes()
}

// frames encodes messages as a sender would. One of an unknown type gets an unknown kind.
func frames(tb testing.TB, messages ...any) []byte {
	a, b := net.Pipe()
	go func() {
		l := newLink(a, testLease)
		for _, message := range messages {
			var err error
			switch m := message.(type) {
			case open:
				err = l.send(kindOpen, m, nil)
			case piece:
				data := patternKV(testIdentity.Layout, m.Layer, m.Positions.From, m.Positions.To)
				m.Checksum = checksum(data)
				err = l.send(kindPiece, m, data)
			case trailer:
				err = l.send(kindTrailer, m, nil)
			default:
				err = l.send(lastKind+1, m, nil)
			}
			if err != nil {
				tb.Error(err)
			}
		}
		_ = a.Close()
	}()
	encoded, err := io.ReadAll(b)
	if err != nil {
		tb.Fatal(err)
	}
	return encoded
}

func TestOnlyWhatIsLackingMovesWhateverTheBlockSizes(t *testing.T) {
	for _, headSize := range []int{2, maxPieceBytes / 8} { // the second has two tokens in a piece
		for from := range len(testPrompt) + 1 {
			sender := testIdentity
			sender.Layout.HeadSize = headSize
			receiver := sender
			receiver.Layout.TokensPerBlock = 64
			a, b := net.Pipe()
			ended := send(t.Context(), a, sender)
			layers, first, err := receive(t.Context(), b, receiver, from)
			if err := errors.Join(err, <-ended); err != nil || !reflect.DeepEqual(first, testResult) {
				t.Fatalf("from %d: first token %+v, error %v", from, first, err)
			}
			for layer, kv := range layers {
				if !bytes.Equal(kv, patternKV(sender.Layout, layer, from, len(testPrompt))) {
					t.Errorf("from %d: layer %d has other KV", from, layer)
				}
			}
		}
	}
}

func TestD2_EveryCutAndEveryFlippedByteIsNoticed(t *testing.T) {
	recording, _ := record(t)
	if _, _, err := receive(t.Context(), replay(recording), testIdentity, 0); err != nil {
		t.Fatal(err)
	}
	for i := range recording {
		if _, _, err := receive(t.Context(), replay(recording[:i]), testIdentity, 0); err == nil {
			t.Errorf("a cut at byte %d passed", i)
		}
		flipped := slices.Clone(recording)
		flipped[i] ^= 1 << (i % 8)
		if _, _, err := receive(t.Context(), replay(flipped), testIdentity, 0); err == nil || !strings.Contains(err.Error(), "checksum") {
			t.Errorf("a flip in byte %d gave %v", i, err)
		}
	}
}

func TestPiecesMustFillThePromptExactly(t *testing.T) {
	opened, last := open{Prompt: testPrompt}, newTrailer(testResult)
	at := func(layer, from, to int) piece { return piece{Layer: layer, Positions: positions{from, to}} }
	for want, messages := range map[string][]any{
		"":                                     {opened, at(1, 0, 2), "news from a later release", at(0, 0, 5), at(1, 2, 5), last},
		"layer 1 ended at position 2":          {opened, at(0, 0, 5), at(1, 0, 2), last},
		"1 to 5 of layer 0 were not asked for": {opened, at(0, 1, 5)},
		"0 to 6 of layer 0 were not asked for": {opened, at(0, 0, 6)},
		"0 to 5 of layer 2 were not asked for": {opened, at(2, 0, 5)},
		"0 to 2 of layer 0 were not asked for": {opened, at(0, 0, 2), at(0, 0, 2)},
		"21 alternatives":                      {opened, at(0, 0, 5), at(1, 0, 5), trailer{Choices: []scoredToken{{Alternatives: make([]candidate, 21)}}}},
		"limit is":                             {opened, strings.Repeat("x", 2*maxMessageBytes)},
	} {
		_, _, err := receive(t.Context(), replay(frames(t, messages...)), testIdentity, 0)
		if (err == nil) != (want == "") || err != nil && !strings.Contains(err.Error(), want) {
			t.Errorf("got error %v, want %q", err, want)
		}
	}
}

func TestAMismatchIsRefusedWithBothValues(t *testing.T) {
	for want, change := range map[string]func(*Identity){
		"weights (context w, generation x)":      func(id *Identity) { id.Fingerprint.Weights = "x" },
		"model config (context c, generation x)": func(id *Identity) { id.Fingerprint.Config = "x" },
		"tokenizer (context t, generation x)":    func(id *Identity) { id.Fingerprint.Tokenizer = "x" },
		"head size (context 2, generation 4)":    func(id *Identity) { id.Layout.HeadSize = 4 },
	} {
		receiver := testIdentity
		change(&receiver)
		a, b := net.Pipe()
		ended := send(t.Context(), a, testIdentity)
		if _, _, err := receive(t.Context(), b, receiver, 0); err == nil || !strings.Contains(err.Error(), want) || <-ended == nil {
			t.Errorf("got error %v, want %q", err, want)
		}
	}
}

func TestAWrongTicketLearnsNothing(t *testing.T) {
	a, b := net.Pipe()
	ended := send(t.Context(), a, testIdentity)
	_, err := Open(t.Context(), b, Ask{Ticket: NewTicket(), Timeout: testLease})
	if err == nil || !strings.Contains(err.Error(), "no hold has this ticket") || <-ended == nil {
		t.Errorf("got error %v", err)
	}
}

func TestALeaseLastsAsLongAsItIsRenewed(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := net.Pipe()
		ended := send(t.Context(), a, testIdentity)
		r, err := Open(t.Context(), b, testAsk(testIdentity))
		if err != nil {
			t.Fatal(err)
		}
		defer r.Close()
		for range 10 {
			time.Sleep(r.Lease() / 2)
			if err := r.Renew(); err != nil {
				t.Fatal(err)
			}
		}
		renewed := time.Now()
		if err := <-ended; !errors.Is(err, os.ErrDeadlineExceeded) || time.Since(renewed) != testLease {
			t.Errorf("ended after %s with %v", time.Since(renewed), err)
		}
	})
}

func TestAnEarlyReceiverWaitsOnlyForAHoldThatIsComing(t *testing.T) {
	for _, c := range []struct {
		early, coming bool
		madeAfter     time.Duration
		served        bool
	}{
		{true, true, 20 * testLease, true},
		{true, false, testLease / 2, true},
		{true, false, 2 * testLease, false},
		{false, true, time.Second, false},
	} {
		synctest.Test(t, func(t *testing.T) {
			a, b := net.Pipe()
			late := lateHold{made: make(chan struct{}), coming: c.coming}
			defer time.AfterFunc(c.madeAfter, func() { close(late.made) }).Stop()
			sendLate(t.Context(), a, testIdentity, late)
			ask := testAsk(testIdentity)
			ask.Early, ask.Timeout = c.early, testLease/10
			r, err := Open(t.Context(), b, ask)
			if c.served && (err != nil || !slices.Equal(r.Prompt(), testPrompt)) || !c.served && (err == nil || !strings.Contains(err.Error(), "no hold")) {
				t.Errorf("%+v: got error %v", c, err)
			}
		})
	}
}

func TestASilentSenderIsGivenUpOn(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		a, b := net.Pipe()
		go func() { _, _ = io.Copy(io.Discard, a) }()
		if _, _, err := receive(t.Context(), b, testIdentity, 0); !errors.Is(err, os.ErrDeadlineExceeded) {
			t.Errorf("got error %v", err)
		}
	})
}

func TestTicketsSurviveTextAndBadTextIsRefused(t *testing.T) {
	ticket := NewTicket()
	if parsed, err := ParseTicket(ticket.String()); err != nil || parsed != ticket || ticket == NewTicket() {
		t.Errorf("%s became %s, %v", ticket, parsed, err)
	}
	for _, text := range []string{"", "abc", ticket.String() + "00", strings.Repeat("z", 32)} {
		if _, err := ParseTicket(text); err == nil {
			t.Errorf("%q passed", text)
		}
	}
}

// FuzzWire gives both sides raw bytes, and the same bytes as a message whose checksums hold.
func FuzzWire(f *testing.F) {
	fromSender, fromReceiver := record(f)
	f.Add(fromSender, byte(0))
	f.Add(fromReceiver, byte(0))
	f.Add([]byte(`{"layer":0,"positions":{"from":0,"to":5},"crc32c":0}`), byte(kindPiece))
	f.Add([]byte(`{"groups":[{"from":1,"to":5}]}`), byte(kindWant))
	greeting := appendFrame(nil, kindHello, mustMarshal(f, testIdentity.greet(testTicket)))
	opened := frames(f, open{Prompt: testPrompt})
	f.Fuzz(func(t *testing.T, data []byte, k byte) {
		framed := appendFrame(nil, kind(k), data)
		for _, input := range [][]byte{data, slices.Concat(greeting, framed), slices.Concat(opened, framed, fromSender[len(opened):])} {
			if err := <-send(t.Context(), replay(input), testIdentity); err == nil && !bytes.Contains(input, []byte(testTicket.String())) {
				t.Fatal("the hold was sent without its ticket")
			}
			layers, _, err := receive(t.Context(), replay(input), testIdentity, 0)
			if err == nil && (len(layers[0]) != len(layers[1]) || len(layers[0])%testIdentity.Layout.WireBytesPerToken() != 0) {
				t.Fatalf("layers of %d and %d bytes passed", len(layers[0]), len(layers[1]))
			}
		}
	})
}

func mustMarshal(tb testing.TB, message any) []byte {
	body, err := json.Marshal(message)
	if err != nil {
		tb.Fatal(err)
	}
	return body
}
