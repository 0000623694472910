package worker

import (
	"context"
	"encoding/json/v2"
	"io"
	"log/slog"
	"maps"
	"net/http"
	"slices"
	"strconv"
	"strings"
	"sync"
	"testing"
	"time"

	"github.com/tidwall/gjson"
	"go.uber.org/goleak"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/testmodel"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience only turns a hang into a failure.
const patience = 30 * time.Second

func configure(t testing.TB, model string) config.Worker {
	cfg := config.DefaultWorker()
	cfg.Model, cfg.Host, cfg.Port, cfg.Threads = testmodel.Dir(t, model), "127.0.0.1", 0, 1
	cfg.KVCache.MaxTokens = 4096
	cfg.Transceiver.KVTransferTimeoutMS = 600_000 // so that no test passes by expiry
	cfg.Transceiver.Backend = config.BackendTCP
	cfg.DrainTimeoutSec, cfg.StallTimeoutSec = 0, 600
	return cfg
}

// running is a worker under test.
type running struct {
	t      testing.TB
	url    string
	stop   func()
	header http.Header // sent with every request
}

func startWorker(t testing.TB, cfg config.Worker) running {
	t.Helper()
	urls, result := make(chan string, 1), make(chan error, 1)
	log := slog.New(slog.NewTextHandler(io.Discard, &slog.HandlerOptions{Level: slog.LevelDebug, ReplaceAttr: func(_ []string, a slog.Attr) slog.Attr {
		if a.Key == "url" {
			urls <- a.Value.String()
		}
		return a
	}}))
	ctx, cancel := context.WithCancel(t.Context())
	go func() { result <- Run(ctx, cfg, log) }()
	select {
	case err := <-result:
		cancel()
		t.Fatalf("the worker ended before it was ready: %v", err)
		return running{}
	case url := <-urls:
		stop := sync.OnceFunc(func() {
			cancel()
			if err := <-result; err != nil {
				t.Error(err)
			}
		})
		t.Cleanup(stop)
		return running{t: t, url: url, stop: stop}
	}
}

func startLlama(t *testing.T) running { return startWorker(t, configure(t, "llama")) }

// fields is a request's body. It goes to the chat route if it has messages.
type fields map[string]any

func (f fields) with(more fields) fields {
	merged := maps.Clone(f)
	maps.Copy(merged, more)
	return merged
}

func (f fields) endpoint() api.Endpoint {
	if f["messages"] != nil {
		return api.Chat
	}
	return api.Completions
}

func chatting(content string) fields {
	return fields{"messages": []fields{{"role": "user", "content": content}}}
}

func (w running) call(method, path, body, entry string) *http.Response {
	w.t.Helper()
	request, err := http.NewRequestWithContext(w.t.Context(), method, w.url+path, strings.NewReader(body))
	if err != nil {
		w.t.Fatal(err)
	}
	maps.Copy(request.Header, w.header)
	request.Header.Set(api.RequestHeader, entry)
	response, err := http.DefaultClient.Do(request)
	if err != nil {
		w.t.Fatal(err)
	}
	w.t.Cleanup(func() { _ = response.Body.Close() })
	return response
}

func (w running) open(f fields, entry string) *http.Response {
	w.t.Helper()
	body, err := json.Marshal(f.with(fields{"model": "m"}))
	if err != nil {
		w.t.Fatal(err)
	}
	return w.call(http.MethodPost, string(f.endpoint()), string(body), entry)
}

func (w running) read(response *http.Response) string {
	w.t.Helper()
	body, err := io.ReadAll(response.Body)
	if err != nil {
		w.t.Fatal(err)
	}
	return string(body)
}

func (w running) get(path string) string {
	w.t.Helper()
	return w.read(w.call(http.MethodGet, path, "", ""))
}

// outcome is what must not depend on how a request is served.
type outcome struct {
	Text, TokenIDs, LogProbs, Finish, StopReason string
	PromptTokens, CompletionTokens               int64
}

// chunksOf reads a stream, or a whole answer as one chunk.
func (w running) chunksOf(response *http.Response) (chunks []gjson.Result) {
	w.t.Helper()
	body := w.read(response)
	if response.StatusCode != http.StatusOK {
		w.t.Fatalf("status %d: %s", response.StatusCode, body)
	}
	if strings.HasPrefix(body, "data: ") && !strings.HasSuffix(body, "\n\ndata: [DONE]\n\n") {
		w.t.Fatalf("the stream is cut: %s", body)
	}
	for chunk := range strings.SplitSeq(strings.TrimSuffix(body, "\n\ndata: [DONE]\n\n"), "\n\n") {
		chunks = append(chunks, gjson.Parse(strings.TrimPrefix(chunk, "data: ")))
	}
	return chunks
}

// outcomesOf joins the chunks of each choice. The first has the request's usage.
func (w running) outcomesOf(response *http.Response) []outcome {
	w.t.Helper()
	all := make([]outcome, 1)
	for _, chunk := range w.chunksOf(response) {
		all[0].PromptTokens += chunk.Get("usage.prompt_tokens").Int()
		all[0].CompletionTokens += chunk.Get("usage.completion_tokens").Int()
		for _, choice := range chunk.Get("choices").Array() {
			index := int(choice.Get("index").Int())
			all = append(all, make([]outcome, max(index+1-len(all), 0))...)
			all[index].add(choice)
		}
	}
	return all
}

func (w running) outcomeOf(response *http.Response) outcome {
	w.t.Helper()
	all := w.outcomesOf(response)
	expect(w.t, "choices", len(all), 1)
	return all[0]
}

// bare is the choice without the usage.
func (o outcome) bare() outcome {
	o.PromptTokens, o.CompletionTokens = 0, 0
	return o
}

func (o *outcome) add(choice gjson.Result) {
	o.Text += choice.Get("text").Str + choice.Get("message.content").Str + choice.Get("delta.content").Str
	o.Finish += choice.Get("finish_reason").Str
	o.StopReason += choice.Get("stop_reason").String()
	for _, id := range choice.Get("token_ids").Array() {
		o.TokenIDs += id.Raw + " "
	}
	for _, entry := range choice.Get("logprobs.content").Array() {
		o.LogProbs += entry.Raw + "\n"
	}
	for i := range choice.Get("logprobs.tokens").Array() {
		o.LogProbs += choice.Get(strings.ReplaceAll("logprobs.[tokens.I,token_logprobs.I,top_logprobs.I,text_offset.I]", "I", strconv.Itoa(i))).Raw + "\n"
	}
}

var streaming = fields{"stream": true, "stream_options": fields{"include_usage": true}}

// ask sends a request unstreamed and streamed, and wants one outcome.
func (w running) ask(f fields) outcome {
	w.t.Helper()
	whole := w.outcomeOf(w.open(f, ""))
	expect(w.t, "streamed", w.outcomeOf(w.open(f.with(streaming), "")), whole)
	return whole
}

func (w running) askAll(f fields) []outcome {
	w.t.Helper()
	whole := w.outcomesOf(w.open(f, ""))
	expectAll(w.t, "streamed", w.outcomesOf(w.open(f.with(streaming), "")), whole)
	return whole
}

func (w running) whole(f fields) gjson.Result {
	w.t.Helper()
	return w.chunksOf(w.open(f, ""))[0]
}

// promptOf is the ids that a request's prompt becomes.
func (w running) promptOf(f fields) string {
	w.t.Helper()
	return w.whole(f.with(contextOnly)).Get("prompt_token_ids").Raw
}

func (w running) expectRefusal(f fields, param, says string) gjson.Result {
	w.t.Helper()
	response := w.open(f, "")
	detail := gjson.Get(w.read(response), "error")
	if response.StatusCode != http.StatusBadRequest || detail.Get("param").Str != param || !strings.Contains(detail.Get("message").Str, says) {
		w.t.Errorf("got %d %s, want a 400 about %q that says %q", response.StatusCode, detail.Raw, param, says)
	}
	return detail
}

func (w running) metric(series string) string {
	w.t.Helper()
	_, rest, _ := strings.Cut(w.get(api.MetricsPath), "\n"+series+" ")
	value, _, _ := strings.Cut(rest, "\n")
	return value
}

// awaitClean polls, since blocks are freed only after the step that uses them.
func (w running) awaitClean() {
	w.t.Helper()
	w.awaitMetric("baton_kv_pinned_blocks", "0")
	w.awaitMetric("baton_kv_holds", "0")
}

func (w running) awaitMetric(series, want string) {
	w.t.Helper()
	for began := time.Now(); w.metric(series) != want; {
		if time.Since(began) > patience {
			w.t.Fatalf("%s stays at %s, not %s", series, w.metric(series), want)
		}
	}
}

func expect[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}

func expectAll[T comparable](t testing.TB, what string, got, want []T) {
	t.Helper()
	if !slices.Equal(got, want) {
		t.Errorf("%s:\n got %+v\nwant %+v", what, got, want)
	}
}
