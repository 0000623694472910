package transfer

import (
	"bytes"
	"encoding/json/v2"
	"io"
	"net"
	"slices"
	"strings"
	"testing"
	"time"

	"baton/internal/device"
)

// These tests speak the protocol by hand, to an endpoint whose peer is a script or a pipe.

const (
	lease      = time.Minute
	tokens     = 6
	tokenBytes = 2 * 4 // of two heads
)

var (
	layout = device.CacheLayout{Layers: 2, Heads: 2, HeadSize: 1, TokensPerBlock: 2}
	whole  = Shard{Range{0, 2}, Range{0, 2}}
	blocks = []int32{0, 1, 2}
	pass   = Ticket{2}
)

// strictMemory holds ones, and panics where a device would.
type strictMemory struct{}

func (strictMemory) ReadKV(dst []byte, cache device.Cache, r device.CacheRange) uint32 {
	copy(dst, bytes.Repeat([]byte{1}, len(dst)))
	return strictMemory{}.WriteKV(cache, r, dst)
}

func (strictMemory) WriteKV(_ device.Cache, r device.CacheRange, src []byte) uint32 {
	at := Shard{Range{r.Layer, r.Layer + 1}, Range{r.FirstHead, r.FirstHead + r.Heads}}
	if !whole.covers(at) || !(Range{0, tokens}).covers(Range{r.From, r.To}) || len(src) != (r.To-r.From)*r.Heads*4 {
		panic("a range is outside the cache")
	}
	return checksum(src)
}

func newTestEndpoint(tb testing.TB) *Endpoint {
	e := NewEndpoint(Settings{Timeout: lease, MaxTokensInBuffer: 32}, strictMemory{}, device.Cache{Layout: layout}, whole)
	tb.Cleanup(e.Close)
	return e
}

// script is a connection that reads what was prepared, and keeps what is written.
type script struct {
	net.Conn
	in  io.Reader
	out bytes.Buffer
}

func play(data []byte) *script { return &script{in: bytes.NewReader(data)} }

func (s *script) Read(p []byte) (int, error)     { return s.in.Read(p) }
func (s *script) Write(p []byte) (int, error)    { return s.out.Write(p) }
func (*script) Close() error                     { return nil }
func (*script) SetReadDeadline(time.Time) error  { return nil }
func (*script) SetWriteDeadline(time.Time) error { return nil }

func message(k kind, content any) []byte {
	body, err := json.Marshal(content)
	if err != nil {
		panic(err)
	}
	return appendFrame(nil, k, body)
}

// batch has pieces of ones, given as the layer and the tokens of each.
func batch(pieces ...[2]uint32) []byte {
	var list, kv []byte
	for _, p := range pieces {
		ones := bytes.Repeat([]byte{1}, int(min(p[1], 100))*tokenBytes)
		list, kv = piece{p[0], p[1], checksum(ones)}.appendTo(list), append(kv, ones...)
	}
	return append(appendFrame(nil, kindBatch, list), kv...)
}

var (
	wholePart = part{Shard: whole, Stride: 1, Positions: Range{0, tokens}}
	granted   = message(kindGrant, grant{TCP, 64}) // slots of 4 tokens
	goodLane  = slices.Concat(granted, batch([2]uint32{0, 4}), appendFrame(nil, kindRenew, nil), batch([2]uint32{0, 2}, [2]uint32{1, 2}), batch([2]uint32{1, 4}))
	goodPull  = pull{Pass: pass, Part: wholePart, TimeoutMillis: 1e6, Transports: []string{TCP}, RegionBytes: 128}
	goodHello = func() hello {
		h := Identity{Layout: layout}.greet()
		h.Transports, h.TimeoutMillis = []string{TCP}, lease.Milliseconds()
		return h
	}()
)

func receiveLane(tb testing.TB, data []byte) error {
	in := &intake{Endpoint: newTestEndpoint(tb), part: wholePart, blocks: blocks, tokenBytes: tokenBytes}
	return in.receive(tb.Context(), &lane{link: newLink(play(data), lease)}, pass)
}

// oneHold has a hold for any ticket, from some time on.
type oneHold struct {
	*Endpoint
	from   time.Time
	coming bool
	ended  chan error
}

func (h oneHold) Claim(Ticket, func()) (*Hold, <-chan struct{}) {
	if wait := time.Until(h.from); wait > 0 {
		changed := make(chan struct{})
		time.AfterFunc(wait, func() { close(changed) })
		return nil, changed
	}
	finished := make(chan Finished, 1)
	finished <- Finished{Blocks: blocks}
	return &Hold{Prompt: make([]int32, tokens), Ranks: h.Endpoint, Blocks: blocks, Stored: tokens, Finished: finished, End: func(_ Delivery, err error) {
		if h.ended != nil {
			h.ended <- err
		}
	}}, nil
}

func (h oneHold) Coming(Ticket) bool { return h.coming }

func (oneHold) Leave(Ticket) {}

func (h oneHold) sender() *Sender { return &Sender{Identity: Identity{Layout: layout}, Holds: h} }

// serveScript returns what an endpoint with a hold and an offer answers.
func serveScript(tb testing.TB, data []byte) (*Endpoint, string) {
	e, conn := newTestEndpoint(tb), play(data)
	_ = e.Offer(Offer{Pass: pass, Tokens: tokens, Blocks: blocks, Stored: tokens})
	e.serve(conn, oneHold{Endpoint: e}.sender())
	return e, conn.out.String()
}

// D2: whichever byte a lane ends at, or has flipped.
func TestD2_EveryCutAndEveryFlippedByteIsNoticed(t *testing.T) {
	if err := receiveLane(t, goodLane); err != nil {
		t.Fatal(err)
	}
	for i := range goodLane {
		flipped := slices.Clone(goodLane)
		flipped[i] ^= 0x10
		if cut, damaged := receiveLane(t, goodLane[:i]), receiveLane(t, flipped); cut == nil || ReasonOf(cut) != Cut || ReasonOf(damaged) != Corrupt {
			t.Errorf("at byte %d: %v and %v", i, cut, damaged)
		}
	}
}

func TestPiecesThatWereNotAskedForAreRefusedUnread(t *testing.T) {
	for name, data := range map[string][]byte{
		"another layer":     batch([2]uint32{2, 1}),
		"no tokens":         batch([2]uint32{0, 0}),
		"no pieces":         batch(),
		"one layer twice":   batch([2]uint32{0, 1}, [2]uint32{0, 1}),
		"beyond the prompt": slices.Concat(batch([2]uint32{0, 4}), batch([2]uint32{0, 3})),
		"beyond the slot":   batch([2]uint32{0, 3}, [2]uint32{1, 3}),
		"four billion":      batch([2]uint32{0, 1<<32 - 1}),
		"a huge message":    appendFrame(nil, kindBatch, make([]byte, maxMessageBytes+pieceBytes))[:headerBytes],
	} {
		if err := receiveLane(t, slices.Concat(granted, data)); ReasonOf(err) != Corrupt {
			t.Errorf("%s: got %v", name, err)
		}
	}
	for _, g := range []grant{{TCP, 1 << 40}, {TCP, 1}, {"ucx", 128}} {
		if err := receiveLane(t, message(kindGrant, g)); ReasonOf(err) != Corrupt {
			t.Errorf("%+v: got %v", g, err)
		}
	}
}

func TestUnknownFieldsAndKindsAreSkipped(t *testing.T) {
	later := message(kindGrant, map[string]any{"transport": TCP, "region_bytes": 64, "new": []int{1}})
	if err := receiveLane(t, slices.Concat(appendFrame(nil, lastKind+1, []byte("?")), later, goodLane[len(granted):])); err != nil {
		t.Error(err)
	}
}

func TestABadPullIsRefusedAndCounted(t *testing.T) {
	kv := string(bytes.Repeat([]byte{1}, tokenBytes))
	if _, answer := serveScript(t, message(kindPull, goodPull)); !strings.Contains(answer, kv) {
		t.Fatalf("a good pull got %q", answer)
	}
	for i, c := range []struct {
		reason Reason
		change func(*pull)
	}{
		{WrongTicket, func(p *pull) { p.Pass = Ticket{} }},
		{Mismatch, func(p *pull) { p.Transports = []string{"ucx"} }},
		{Corrupt, func(p *pull) { p.Part.Positions.To++ }},
		{Corrupt, func(p *pull) { p.Part.Positions.From-- }},
		{Corrupt, func(p *pull) { p.Part.Shard.Heads.To++ }},
		{Corrupt, func(p *pull) { p.Part.Shard.Heads.To = 0 }},
		{Corrupt, func(p *pull) { p.Part.Shard.Layers.To++ }},
		{Corrupt, func(p *pull) { p.Part.Stride = 0 }},
		{Corrupt, func(p *pull) { p.RegionBytes = -1 }},
	} {
		asked := goodPull
		c.change(&asked)
		if e, answer := serveScript(t, message(kindPull, asked)); e.Refused()[c.reason] != 1 || strings.Contains(answer, kv) {
			t.Errorf("case %d: counted %v, and answered %q", i, e.Refused(), answer)
		}
	}
}

// D3 and D4, for what no option of this release can change.
func TestD3_D4_AnotherKVTypeOrWireVersionIsRefused(t *testing.T) {
	for want, change := range map[string]func(*hello){
		"KV type (context bfloat16, generation fp8)": func(h *hello) { h.KVType = "fp8" },
		"wire version (context 3, generation 1)":     func(h *hello) { h.Version = 1 },
	} {
		greeting := goodHello
		change(&greeting)
		if _, answer := serveScript(t, message(kindHello, greeting)); !strings.Contains(answer, want) {
			t.Errorf("got %q, want %q", answer, want)
		}
	}
}

func TestOnlyASequencesOwnSettledBlocksCountAsStored(t *testing.T) {
	e := newTestEndpoint(t)
	_ = e.Offer(Offer{Pass: pass, Tokens: tokens, Blocks: blocks})
	// Its first block has been swapped for a cached one, which another sequence shares.
	segments := []device.Segment{{Rows: 6, Owner: 1, Blocks: []int32{7, 8, 9}}, {Position: 2, Rows: 3, Blocks: []int32{7, 1, 2}}}
	if allocations := testing.AllocsPerRun(10, func() { e.Stored(segments, 0) }); allocations > 0 {
		t.Errorf("Stored allocates %g times", allocations)
	}
	if o := e.offers[pass]; !slices.Equal(o.stored, []int{4, 2}) || !slices.Equal(o.blocks, segments[1].Blocks) {
		t.Errorf("positions %v are stored in blocks %v", o.stored, o.blocks)
	}
}

func TestTicketsSurviveTextAndBadTextIsRefused(t *testing.T) {
	ticket := NewTicket()
	if got, err := ParseTicket(ticket.String()); got != ticket || err != nil {
		t.Errorf("got %v, %v", got, err)
	}
	for _, text := range []string{"", "00", strings.Repeat("g", 32), strings.Repeat("0", 34)} {
		if _, err := ParseTicket(text); err == nil {
			t.Errorf("%q passes", text)
		}
	}
}

// wireReaders put data where each reader of the wire takes it, among valid messages.
var wireReaders = []func(t *testing.T, data []byte){
	func(t *testing.T, data []byte) { serveScript(t, data) },
	func(t *testing.T, data []byte) { serveScript(t, slices.Concat(helloFrame, data)) },
	func(t *testing.T, data []byte) { _ = receiveLane(t, slices.Concat(data, goodLane[len(granted):])) },
	func(t *testing.T, data []byte) { _ = receiveLane(t, slices.Concat(granted, data, make([]byte, 128))) },
	func(t *testing.T, data []byte) {
		r := &Receiver{endpoint: newTestEndpoint(t)}
		if r.greet(newLink(play(data), lease), Ask{MaxPrompt: tokens}) == nil {
			_, _ = Routes(whole, r.senders, len(data))
		}
	},
	func(_ *testing.T, data []byte) {
		var last trailer
		if newLink(play(data), lease).expect(kindTrailer, &last, maxMessageBytes) == nil {
			_, _ = last.result()
		}
	},
}

var helloFrame = message(kindHello, goodHello)

// FuzzWire gives one of the readers a message with right checksums, or for kind 0 raw bytes.
func FuzzWire(f *testing.F) {
	opened := open{Prompt: packIDs(make([]int32, tokens)), LeaseMillis: 1e6, Members: []Member{{":1", whole}}}
	f.Add(byte(2), byte(0), goodLane)
	f.Add(byte(3), byte(kindBatch), piece{1, 2, 3}.appendTo(nil))
	for _, seed := range []struct {
		reader  byte
		kind    kind
		content any
	}{
		{0, kindHello, goodHello}, {0, kindPull, goodPull}, {1, kindWant, want{Positions: Range{0, tokens}}}, {2, kindGrant, grant{TCP, 64}},
		{3, kindRefusal, Error{Cut, "why"}}, {4, kindOpen, opened}, {5, kindTrailer, newTrailer(Result{First: []device.Token{{Count: 2}}})},
	} {
		f.Add(seed.reader, byte(seed.kind), message(seed.kind, seed.content)[headerBytes:])
	}
	f.Fuzz(func(t *testing.T, reader, k byte, data []byte) {
		if k != 0 {
			data = appendFrame(nil, kind(k), data)
		}
		wireReaders[int(reader)%len(wireReaders)](t, data)
	})
}
