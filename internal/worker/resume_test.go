package worker

import (
	"encoding/json/v2"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/config"
)

// relay stands in for a router: it records a stream's events, and keeps what a client would get.
type relay struct {
	request  fields
	entry    api.Entry
	progress api.Progress
	client   string
}

func newRelay(request fields) *relay {
	entry := api.NewEntry(api.Completions)
	entry.Resumable, entry.Seed = true, 7
	return &relay{request: streaming.with(request), entry: entry}
}

func (r *relay) open(w running) *http.Response {
	w.t.Helper()
	if !r.progress.Resumable() {
		return w.open(r.request, r.entry.Header())
	}
	original, err := json.Marshal(r.request.with(fields{"model": "m"}))
	expect(w.t, "marshal", err, nil)
	body, length, err := r.progress.Request(original)
	expect(w.t, "request", err, nil)
	w.header = http.Header{api.ResumeHeader: {length}}
	return w.call(http.MethodPost, string(r.request.endpoint()), string(body), r.entry.Header())
}

// pass relays up to limit events, and returns the data of the last that it read.
func (r *relay) pass(t testing.TB, response *http.Response, limit int) (last string) {
	t.Helper()
	defer func() { _ = response.Body.Close() }()
	if response.StatusCode != http.StatusOK {
		t.Fatalf("status %d: %s", response.StatusCode, running{t: t}.read(response))
	}
	for events := api.NewEventReader(response.Body); limit > 0 && last != api.Done; limit-- {
		event, err := events.Next()
		if err != nil {
			t.Fatal(err)
		}
		if last = string(event.Data); gjson.Get(last, "error").Exists() {
			break
		}
		event, err = r.progress.Record(event)
		expect(t, "record", err, nil)
		r.client += string(event.Raw)
	}
	return last
}

func (r *relay) fork() *relay {
	twin := *r
	twin.progress.Choices = slices.Clone(r.progress.Choices)
	for i := range twin.progress.Choices {
		twin.progress.Choices[i].IDs = slices.Clone(twin.progress.Choices[i].IDs)
	}
	return &twin
}

const toTheEnd = 1 << 30

func resumableRequests(w running) map[string]fields {
	base := fields{"prompt": "Once upon a time, in a land far, far away, there lived", "max_tokens": 7, "ignore_eos": true}
	chat := chatting("Hi").with(fields{"max_tokens": 5, "ignore_eos": true})
	text := []rune(w.whole(base.with(fields{"seed": 7, "max_tokens": 12})).Get("choices.0.text").Str)
	middle := string(text[len(text)/3 : len(text)/3+5])
	third := w.whole(base.with(fields{"seed": 7, "detokenize": false})).Get("choices.0.token_ids.2").Int()
	everyUsage := fields{"continuous_usage_stats": true}
	split := fields{}
	for _, id := range w.whole(fields{"prompt": "ж", "add_special_tokens": false, "echo": true, "max_tokens": 0, "detokenize": false}).Get("choices.0.token_ids").Array() {
		split[id.Raw] = 100
	}
	spelt := w.whole(base.with(fields{"seed": 7, "max_tokens": 10, "temperature": 3, "logit_bias": split})).Get("choices.0.text").Str
	expect(w.t, "a character of several tokens in "+spelt, strings.ContainsFunc(spelt, func(r rune) bool { return r > 0x7f && r != '\uFFFD' }), true)
	return map[string]fields{
		"plain":           base,
		"ids":             base.with(fields{"detokenize": false, "stream_options": nil, "truncate_prompt_tokens": 4}),
		"penalties":       base.with(fields{"temperature": 0, "repetition_penalty": 1.5, "frequency_penalty": 2, "prompt_ignore_length": 3}),
		"stop string":     base.with(fields{"max_tokens": 12, "n": 2, "stop": middle, "logprobs": 2}),
		"withheld":        base.with(fields{"max_tokens": 12, "stop": middle + "\x01", "logprobs": 0}),
		"end token":       base.with(fields{"n": 3, "stop_token_ids": []int64{third}, "stream_options": everyUsage}),
		"min tokens":      base.with(fields{"min_tokens": 4, "stop_token_ids": []int64{third}, "logit_bias": fields{fmt.Sprint(third): 100}}),
		"split character": base.with(fields{"max_tokens": 10, "temperature": 3, "logit_bias": split, "logprobs": 1}),
		"echo":            base.with(fields{"n": 3, "max_tokens": 3, "echo": true, "logprobs": 1}),
		"echo alone":      base.with(fields{"n": 2, "max_tokens": 0, "echo": true, "logprobs": 1}),
		"chat":            chat.with(fields{"n": 3, "logprobs": true, "top_logprobs": 2, "stream_options": everyUsage}),
	}
}

// A stream is cut after each of its events in turn. A worker with other options goes on,
// and the client has the bytes of a stream that was never cut.
func TestC4_AStreamResumesAfterAnyEvent(t *testing.T) {
	other := configure(t, "llama")
	other.StreamInterval, other.KVCache.TokensPerBlock, other.MaxBatchSize, other.MaxNumTokens, other.EnableChunkedPrefill = 2, 16, 2, 8, false
	second := startWorker(t, other)
	for _, interval := range []int{1, 3} {
		cfg := configure(t, "llama")
		cfg.StreamInterval = interval
		first := startWorker(t, cfg)
		for name, request := range resumableRequests(first) {
			start := newRelay(request)
			first.read(start.open(first)) // so that every run finds the prompt cached
			whole, unaware := start.fork(), start.entry
			whole.pass(t, whole.open(first), toTheEnd)
			unaware.Resumable = false
			expect(t, name+", stripped", whole.client, first.read(first.open(start.request, unaware.Header())))

			for events := 1; events <= whole.progress.Events; events++ {
				cut := start.fork()
				cut.pass(t, cut.open(first), events)
				cut.pass(t, cut.open(second), toTheEnd)
				expect(t, fmt.Sprintf("%s, interval %d, cut after %d events", name, interval, events), cut.client, whole.client)
			}
		}
		first.awaitClean()
	}
	second.awaitClean()
}

func TestAResumedStreamResumesAgain(t *testing.T) {
	w := startLlama(t)
	whole := newRelay(chatting("Hi").with(fields{"n": 2, "max_tokens": 6, "ignore_eos": true}))
	w.read(whole.open(w))
	hopping := whole.fork()
	whole.pass(t, whole.open(w), toTheEnd)
	for last := ""; last != api.Done; {
		last = hopping.pass(t, hopping.open(w), 1)
	}
	expect(t, "bytes", hopping.client, whole.client)
}

func TestProgressThatDoesNotFitIsRefused(t *testing.T) {
	w := startLlama(t)
	begun := newRelay(fields{"prompt": "Hi", "max_tokens": 6, "ignore_eos": true})
	begun.pass(t, begun.open(w), 3)
	for i, c := range []struct {
		says   string
		change func(*relay)
	}{
		{"not those of this request", func(r *relay) { r.progress.Events = 1 }},
		{"not those of this request", func(r *relay) { r.progress.Events = 5 }},
		{"not those of this request", func(r *relay) { r.progress.Events = 4 }},
		{"outside 0 to", func(r *relay) { r.progress.Choices[0].IDs[1] = 1 << 20 }},
		{"ids must be from 0", func(r *relay) { r.progress.Prompt = []int32{-1} }},
		{"its limit here is 3", func(r *relay) { r.request = r.request.with(fields{"max_tokens": 3}) }},
		{"has 2 choices", func(r *relay) { r.progress.Choices = append(r.progress.Choices, api.ChoiceProgress{}) }},
		{"stream_interval", func(r *relay) { r.progress.StreamInterval = 0 }},
		{"one prompt", func(r *relay) { r.request = r.request.with(fields{"prompt": []string{"a", "b"}}) }},
	} {
		r := begun.fork()
		c.change(r)
		response := r.open(w)
		if body := w.read(response); response.StatusCode != http.StatusBadRequest || !strings.Contains(body, c.says) {
			t.Errorf("case %d: got %d %s, want a 400 that says %q", i, response.StatusCode, body, c.says)
		}
	}
	w.awaitClean()
}

// During a rollout, a worker with other weights never finishes an answer that it did not begin.
func TestD4_AnotherModelResumesNothing(t *testing.T) {
	begun := newRelay(fields{"prompt": "Hi", "max_tokens": 6, "ignore_eos": true})
	begun.pass(t, begun.open(startLlama(t)), 3)
	other := startWith(t, func(cfg *config.Worker) { cfg.LoadFormat = config.LoadDummy })
	expect(t, "status", begun.open(other).StatusCode, http.StatusServiceUnavailable)
}
