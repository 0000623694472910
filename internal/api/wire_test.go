package api

import (
	"bytes"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"strconv"
	"strings"
	"testing"
	"testing/iotest"
)

func mustMarshal(t *testing.T, v any) string {
	t.Helper()
	data, err := marshal(v)
	if err != nil {
		t.Fatal(err)
	}
	return string(data)
}

func TestLogProbsRoundTrip(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for range 5000 {
		want := -math.Float32frombits(random.Uint32N(math.Float32bits(9999)))
		text := mustMarshal(t, LogProb(want))
		if got, err := strconv.ParseFloat(text, 32); err != nil || float32(got) != want {
			t.Fatalf("%v is written as %s", want, text)
		}
	}
	if got := mustMarshal(t, LogProb(math.Inf(-1))); got != "-9999" {
		t.Errorf("minus infinity is written as %s", got)
	}
}

func TestLogProbShapes(t *testing.T) {
	best, twin := Candidate{1, []byte("a"), -0.1}, Candidate{2, []byte("a"), -3}
	tokens := []ScoredToken{
		{Candidate: Candidate{3, []byte{0xe2, 0x82}, -4}, TextOffset: 5, Alternatives: []Candidate{best, twin}},
		{Candidate: Candidate{4, nil, -1}, TextOffset: 5},
	}
	for endpoint, want := range map[Endpoint]string{
		Completions: `{"tokens":["bytes:\\xe2\\x82","token_id:4"],"token_logprobs":[-4,-1],` +
			`"top_logprobs":[{"a":-0.1,"bytes:\\xe2\\x82":-4},{"token_id:4":-1}],"text_offset":[5,5]}`,
		Chat: `{"content":[{"token":"bytes:\\xe2\\x82","logprob":-4,"bytes":[226,130],"top_logprobs":[` +
			`{"token":"a","logprob":-0.1,"bytes":[97]},{"token":"a","logprob":-3,"bytes":[97]}]},` +
			`{"token":"token_id:4","logprob":-1,"bytes":[],"top_logprobs":[]}]}`,
	} {
		if got := mustMarshal(t, endpoint.LogProbs(tokens)); got != want {
			t.Errorf("%s:\n got %s\nwant %s", endpoint, got, want)
		}
	}
}

func TestEntrySurvivesItsHeader(t *testing.T) {
	want := NewEntry(Chat)
	if got, err := ParseEntry(want.Header() + "&later=1"); err != nil || got != want {
		t.Errorf("got %+v, %v; want %+v", got, err, want)
	}
	if other := NewEntry(Chat); other.Seed == want.Seed || other.ID == want.ID || other.Ticket == want.Ticket {
		t.Errorf("two entries share something: %+v, %+v", want, other)
	}
	if _, err := ParseEntry("seed=1&id=a&ticket=b"); err == nil {
		t.Error("a header without a time passed")
	}
}

func readEvents(t *testing.T, r io.Reader) (raw []byte, data []string) {
	t.Helper()
	events := NewEventReader(r)
	for {
		event, err := events.Next()
		if errors.Is(err, io.EOF) {
			return raw, data
		}
		if err != nil {
			t.Fatal(err)
		}
		raw, data = append(raw, event.Raw...), append(data, string(event.Data))
	}
}

const sampleEvents = "data: a\n\n: comment\n\nevent: e\r\ndata:b\r\ndata:  c\r\n\r\ndata: cut\n"

func TestEventReader(t *testing.T) {
	raw, data := readEvents(t, strings.NewReader(sampleEvents))
	if want := []string{"a", "", "b\n c"}; !slices.Equal(data, want) || string(raw)+"data: cut\n" != sampleEvents {
		t.Errorf("got %q from %q, want %q", data, raw, want)
	}
}

func FuzzEventReader(f *testing.F) {
	f.Add([]byte(sampleEvents))
	f.Fuzz(func(t *testing.T, stream []byte) {
		raw, data := readEvents(t, bytes.NewReader(stream))
		if !bytes.HasPrefix(stream, raw) || bytes.Contains(stream[len(raw):], []byte("\n\n")) {
			t.Fatalf("events %q do not cover the stream", raw)
		}
		if _, trickled := readEvents(t, iotest.OneByteReader(bytes.NewReader(stream))); !slices.Equal(trickled, data) {
			t.Fatalf("byte by byte gives %q, not %q", trickled, data)
		}
	})
}

// The digests are those of Python's hmac over json.dumps, which is how TensorRT-LLM signs.
func TestSign(t *testing.T) {
	const key = "0123456789abcdef"
	for params, want := range map[string]string{
		`{"request_type":"generation_only", "encoded_opaque_state":"AAEC"}`: "sha256=95aff470699d402955685fcc3e6f5680e4fa1d10879365afac0f22445ff38daa",
		`{"ctx_info_endpoint":["tcp:\/\/é😀\n<","b"]}`:                       "sha256=e4f4f5810cc30e2e4471e8a5c033f474f74b796f299e190072a1ae7d964432fd",
		`{"ctx_info_endpoint":null,"ctx_request_id":1}`:                     "",
	} {
		if got := Sign(key, []byte(params)); got != want || Sign("", []byte(params)) != "" {
			t.Errorf("%s is signed %q, want %q, and nothing without a key", params, got, want)
		}
	}
}

func TestErrorHasBothShapes(t *testing.T) {
	want := `{"error":{"message":"n: bad","type":"invalid_request_error","param":"n","code":null},` +
		`"object":"error","message":"n: bad","type":"BadRequestError","param":"n","code":400,"detail":"n: bad"}`
	if got := mustMarshal(t, Invalid("n", "bad").wire()); got != want {
		t.Errorf("got  %s\nwant %s", got, want)
	}
}
