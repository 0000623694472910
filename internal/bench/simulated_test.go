package bench

import (
	"context"
	"fmt"
	"io"
	"math"
	"net/http"
	"strings"
	"sync"
	"testing"
	"testing/synctest"
	"time"

	"github.com/tidwall/gjson"
)

const ms = time.Millisecond

// simulatedServer answers with known delays, under synctest. It takes a word for a token.
type simulatedServer struct {
	prefill, decode time.Duration
	// slots, if not nil, bounds the requests that it works on at once.
	slots chan struct{}
	// refuses picks requests by their number. The probe is 0.
	refuses func(n int) bool

	mu       sync.Mutex
	requests []gjson.Result
}

func (s *simulatedServer) RoundTrip(r *http.Request) (*http.Response, error) {
	if r.URL.Path == "/v1/models" {
		return answer(http.StatusOK, `{"data": [{"id": "simulated"}]}`), nil
	}
	if r.Method == http.MethodGet {
		return answer(http.StatusNotFound, "{}"), nil
	}
	data, err := io.ReadAll(r.Body)
	if err != nil {
		return nil, err
	}
	s.mu.Lock()
	n, request := len(s.requests), gjson.ParseBytes(data)
	s.requests = append(s.requests, request)
	s.mu.Unlock()
	if s.refuses != nil && s.refuses(n) {
		return answer(http.StatusServiceUnavailable, `{"error": {"message": "too busy"}}`), nil
	}
	body, w := io.Pipe()
	go func() { w.CloseWithError(s.generate(r.Context(), w, request, n)) }()
	return &http.Response{StatusCode: http.StatusOK, Body: body, Header: http.Header{"X-Request-Id": {fmt.Sprint("id-", n)}}}, nil
}

func (s *simulatedServer) generate(ctx context.Context, w io.Writer, request gjson.Result, n int) error {
	if s.slots != nil {
		s.slots <- struct{}{}
		defer func() { <-s.slots }()
	}
	send := func(format string, args ...any) { _, _ = fmt.Fprintf(w, "data: "+format+"\n\n", args...) }
	chunk, tokens, wait := `{"choices": [{"text": " a%d"}]}`, int(request.Get("max_tokens").Int()), s.prefill
	if request.Get("messages").Exists() {
		chunk = `{"choices": [{"delta": {"content": " a%d"}}]}`
		send(`{"choices": [{"delta": {"role": "assistant", "content": ""}}]}`)
	}
	for range tokens {
		if !sleepUntil(ctx, time.Now().Add(wait)) {
			return ctx.Err()
		}
		send(chunk, n)
		wait = s.decode
	}
	send(`{"choices": [{"text": "", "finish_reason": "length"}]}`)
	send(`{"choices": [], "usage": {"prompt_tokens": %d, "completion_tokens": %d}}`, len(wordsOf(request)), tokens)
	send("[DONE]")
	return nil
}

func wordsOf(request gjson.Result) []string {
	text := request.Get("prompt").Str
	for _, content := range request.Get("messages.#.content").Array() {
		text += " " + content.Str
	}
	return strings.Fields(text)
}

func answer(status int, body string) *http.Response {
	return &http.Response{StatusCode: status, Body: io.NopCloser(strings.NewReader(body))}
}

func (s *simulatedServer) plan(workload Workload, load Load) Plan {
	target := Target{URL: "simulated.invalid", Transport: s, Timeout: time.Hour, Chat: workload.NeedsChat(), IgnoreEOS: true}
	return Plan{Target: target, Workload: workload, Load: load, Seed: 7, Progress: io.Discard}
}

// measured returns the requests after the probe.
func (s *simulatedServer) measured() []gjson.Result { return s.requests[1:] }

func uniform(count, input, output int) Synthetic {
	return Synthetic{Count: count, Turns: 1, Prefixes: 1, Mix: Mix{{1, Exactly(input), Exactly(output)}}}
}

func measure(t *testing.T, plan Plan) Result {
	t.Helper()
	result, err := plan.Measure(t.Context())
	if err != nil {
		t.Fatal(err)
	}
	return result
}

// simulate runs a test with a server that takes 100 ms to the first token, and 10 ms for each other.
func simulate(t *testing.T, test func(*testing.T, *simulatedServer)) {
	t.Helper()
	synctest.Test(t, func(t *testing.T) { test(t, &simulatedServer{prefill: 100 * ms, decode: 10 * ms}) })
}

func near(t *testing.T, what string, got, want float64) {
	t.Helper()
	if !(math.Abs(got-want) <= 0.002) {
		t.Errorf("%s is %v, want %v", what, got, want)
	}
}

func contains(t *testing.T, text any, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(fmt.Sprint(text), want) {
			t.Errorf("%q is not in: %v", want, text)
		}
	}
}
