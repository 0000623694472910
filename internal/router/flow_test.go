package router

import (
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/config"
)

const (
	plain    = `{"model":"m","prompt":"hi"}`
	streamed = `{"model":"m","prompt":"hi","stream":true}`

	usage = `{"prompt_tokens":2,"total_tokens":3,"completion_tokens":1,"prompt_tokens_details":{"cached_tokens":1}}`
	// held has TensorRT-LLM's shape, with an id that a float64 would round.
	held = `{"id":"c","prompt_token_ids":[1,2],"choices":[{"index":0,"text":"!","finish_reason":"length","disaggregated_params":` +
		`{"request_type":"context_only","first_gen_tokens":[9],"ctx_request_id":16778315512086529,"encoded_opaque_state":"AAEC","draft_tokens":null}}],"usage":` + usage + `}`
	handedOn = `"disaggregated_params":{"request_type":"generation_only","first_gen_tokens":[9],"ctx_request_id":16778315512086529,` +
		`"encoded_opaque_state":"AAEC","draft_tokens":null,"schedule_style":0,"ctx_usage":` + usage + `}`

	chunk = `data: {"choices":[{"text":"a"}]} ` + "\n\n"
	done  = "data: [DONE]\n\n"
)

var holding = answering(http.StatusOK, held)

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s:\n got %v\nwant %v", what, got, want)
	}
}

func TestForeignWorkersGetOnlyTheirOwnSchema(t *testing.T) {
	r, contextWorker, generationWorker := startPair(t, foreign, holding,
		answering(http.StatusOK, `{"prompt_token_ids":null,"choices":[{"text":"! I am","disaggregated_params":{"ctx_request_id":1}}],"x":1.0}`))
	status, body := r.post(api.Completions, `{"model":"m","prompt":["hi"],"lora":{"z":1.0,"a":2},"disaggregated_params":{"encoded_opaque_state":"mine"}}`)
	expect(t, "status", status, http.StatusOK)
	expect(t, "answer", body, `{"choices":[{"text":"! I am"}],"x":1.0}`)

	first, second := receive(t, contextWorker.calls), receive(t, generationWorker.calls)
	id := gjson.Get(first.body, "disaggregated_params.disagg_request_id").Int()
	expect(t, "the id is above those of workers", id >= 1<<40, true)
	expect(t, "context leg", first.body, fmt.Sprintf(`{"model":"m","prompt":"hi","lora":{"z":1.0,"a":2},`+
		`"disaggregated_params":{"request_type":"context_only","disagg_request_id":%d,"schedule_style":0},"stream":false,"stream_options":null}`, id))
	expect(t, "generation leg", second.body, `{"model":"m","prompt":[1,2],"lora":{"z":1.0,"a":2},`+handedOn+`}`)
	expect(t, "extension headers", first.header.Get(api.RequestHeader)+second.header.Get(api.RequestHeader), "")
	r.stop()
	expect(t, "releases", len(contextWorker.released), 0)
}

func TestBatonWorkersShareOneEntry(t *testing.T) {
	r, contextWorker, generationWorker := startPair(t, baton, holding, answering(http.StatusOK, done))
	const streaming = `,"stream":true,"stream_options":{"include_usage":true}`
	r.post(api.Chat, `{"messages":[{"role":"user"}]`+streaming+`}`)
	first, second := receive(t, contextWorker.calls), receive(t, generationWorker.calls)
	expect(t, "generation leg", second.body, `{"messages":[]`+streaming+`,`+handedOn+`,"prompt_token_ids":[1,2]}`)
	expect(t, "second header", second.header.Get(api.RequestHeader), first.header.Get(api.RequestHeader))
	if entry, err := api.ParseEntry(first.header.Get(api.RequestHeader)); err != nil || !strings.HasPrefix(entry.ID, "chatcmpl-") || entry.Ticket == "mine" {
		t.Errorf("the entry is %+v, %v", entry, err)
	}
}

func TestEventsAreRelayedAtOnceAndUnchanged(t *testing.T) {
	seen := make(chan struct{})
	const rest = ": ping\r\n\r\n" + `data:{ "text": "\u0041" }` + "\r\n\r\n"
	r, _, _ := startPair(t, foreign, holding, func(w http.ResponseWriter, _ *http.Request) {
		write(w, chunk)
		<-seen
		write(w, rest+`data: {"prompt_token_ids":[1],"choices":[]}`+"\n\n"+done)
	})
	response := r.stream(api.Completions, streamed)
	first := make([]byte, len(chunk))
	_, err := io.ReadFull(response.Body, first)
	expect(t, "error", err, nil)
	expect(t, "active", strings.Contains(r.get(api.MetricsPath), "\nbaton_router_active_requests 1\n"), true)
	close(seen)
	expect(t, "stream", string(first)+r.rest(response), chunk+rest+`data: {"choices":[]}`+"\n\n"+done)
	expect(t, "type", response.Header.Get("Content-Type"), "text/event-stream")
}

// The first token ends the request, so no generation worker is called and the router makes the stream.
func TestF2_RequestEndsInTheContextPhase(t *testing.T) {
	const (
		head     = `{"id":"c","object":"chat.completion","created":5,"model":"m",`
		logProbs = `"logprobs":{"content":[{"token":"a.","logprob":-0.10000001}]}`
		choice   = `"choices":[{"index":0,"message":{"role":"assistant","content":"a"},` + logProbs + `,"finish_reason":"stop","stop_reason":"."`
		event    = `data: {"id":"c","object":"chat.completion.chunk","created":5,"model":"m","choices":[`
	)
	r, contextWorker, generationWorker := startPair(t, baton,
		answering(http.StatusOK, head+choice+`,"disaggregated_params":{}}],"usage":`+usage+`,"prompt_token_ids":[1,2]}`), holding)
	_, body := r.post(api.Chat, `{}`)
	expect(t, "answer", body, head+choice+`}],"usage":`+usage+`}`)
	_, body = r.post(api.Chat, `{"stream":true,"stream_options":{}}`)
	expect(t, "stream", body,
		event+`{"index":0,"delta":{"role":"assistant"},"logprobs":null,"finish_reason":null,"stop_reason":null}]}`+"\n\n"+
			event+`{"index":0,`+logProbs+`,"finish_reason":"stop","stop_reason":".","delta":{"content":"a"}}]}`+"\n\n"+
			event+`],"usage":{"prompt_tokens":2,"completion_tokens":1,"total_tokens":3,"prompt_tokens_details":{"cached_tokens":1}}}`+"\n\n"+done)
	r.stop()
	expect(t, "generation calls and releases", len(generationWorker.calls)+len(contextWorker.released), 0)
}

func TestBadBodiesReachNoWorker(t *testing.T) {
	r, contextWorker, _ := startPair(t, foreign, holding, holding)
	for body, says := range map[string]string{
		`{"prompt":`:                                    "not valid JSON",
		`{"prompt":"a","prompt":"b"}`:                   "prompt: appears twice",
		`{"prompt":["a",5]}`:                            "prompt[1]: ",
		`{"prompt":[[1],[-1]]}`:                         "prompt[1][0]: ",
		`{"conversation_params":{"conversation_id":5}}`: "conversation_params.conversation_id: ",
		`{"conversation_params":{"id":"a"}}`:            "conversation_params.id: ",
		`{"stream":"yes"}`:                              "stream: ",
		`{"stream_options":{}}`:                         "needs stream",
		`{"a":` + strings.Repeat("[", 200) + strings.Repeat("]", 200) + `}`: "limit of 128",
	} {
		if status, answer := r.post(api.Completions, body); status != http.StatusBadRequest || !strings.Contains(gjson.Get(answer, "error.message").Str, says) {
			t.Errorf("%.40s: got %d %s", body, status, answer)
		}
	}
	expect(t, "calls", len(contextWorker.calls), 0)
}

func TestWorkersTakeTurns(t *testing.T) {
	mixed := newStandIn(t, foreign, holding)
	a, b := newStandIn(t, foreign, answering(http.StatusOK, `{}`)), newStandIn(t, foreign, answering(http.StatusOK, `{}`))
	r := start(t, configure(mixed.address(), a.address(), mixed.address(), b.address()))
	for range 6 {
		r.post(api.Completions, plain)
	}
	expect(t, "calls", [3]int{len(mixed.calls), len(a.calls), len(b.calls)}, [3]int{6, 3, 3})
}

func TestAWorkerWithNoPartnerServesTheWholeRequest(t *testing.T) {
	for name, change := range map[string]func(*config.Disagg){
		"mixed":      func(cfg *config.Disagg) { cfg.ContextServers.URLs = cfg.GenerationServers.URLs },
		"no context": func(cfg *config.Disagg) { cfg.ContextServers.URLs, cfg.ContextServers.NumInstances = nil, 0 },
	} {
		for _, style := range []func(*config.Disagg){asItIs, generationFirst} {
			r, _, only := startPair(t, baton, holding, answering(http.StatusOK, `{}`), change, style)
			status, _ := r.post(api.Completions, `{"model":"m","prompt":"hi","disaggregated_params":{"request_type":"context_only"}}`)
			expect(t, name, status, http.StatusOK)
			expect(t, name, receive(t, only.calls).body, plain)
			r.stop()
			expect(t, "further calls and releases", len(only.calls)+len(only.released), 0)
		}
	}
}

func TestAConversationKeepsItsWorker(t *testing.T) {
	other := newStandIn(t, foreign, holding)
	r, contextWorker, _ := startPair(t, foreign, holding, holding, func(cfg *config.Disagg) {
		cfg.ContextServers.URLs = append(cfg.ContextServers.URLs, other.address())
		cfg.ContextServers.Router = config.DefaultRouter(config.RouterConversation)
	})
	for i, id := range "abbbb" {
		r.post(api.Completions, fmt.Sprintf(`{"prompt":"%d","conversation_params":{"conversation_id":"%c"}}`, i, id))
	}
	expect(t, "calls", [2]int{len(contextWorker.calls), len(other.calls)}, [2]int{1, 4})
}

func TestARequestsTemplateNeedsTheOperatorsLeave(t *testing.T) {
	strict, _, _ := startPair(t, baton, holding, holding)
	lenient, contextWorker, _ := startPair(t, baton, holding, holding, func(cfg *config.Disagg) { cfg.AllowRequestChatTemplate = true })
	for _, members := range []string{`{"chat_template":"x"`, `{"chat_template_kwargs":{"chat_template":"x"}`} {
		status, body := strict.post(api.Chat, members+`}`)
		expect(t, "status", status, http.StatusBadRequest)
		expectError(t, body, "allow_request_chat_template")
		lenient.post(api.Chat, members+`}`)
		expect(t, "relayed", strings.HasPrefix(receive(t, contextWorker.calls).body, members), true)
	}
}

func TestRequestIDsAreUniqueAndCarryTheNode(t *testing.T) {
	ids, last := newRequestIDs(new(201)), int64(firstRequestID-1)
	for range 5000 { // more than a millisecond's counter holds
		id := ids.next()
		if id <= last || id>>16&0xFF != 201 {
			t.Fatalf("%#x follows %#x", id, last)
		}
		last = id
	}
	for _, millis := range []int64{1<<39 - 1<<16 - 1, 1<<39 - 1<<16, 1<<39 - 1} { // around the wrap
		ids.tick = (100*(1<<39-1<<16) + millis) << counterBits
		expect(t, "in range", ids.next() >= 1<<40, true)
	}
}

func TestModelsComeFromAnyLiveWorker(t *testing.T) {
	r, contextWorker, _ := startPair(t, foreign, holding, holding)
	contextWorker.Close()
	expect(t, "models", r.get(api.ModelsPath), `{"data":[{"id":"m"}]}`)
}

func TestMetrics(t *testing.T) {
	r, _, generationWorker := startPair(t, foreign, holding, answering(http.StatusOK, chunk+done))
	r.post(api.Completions, streamed)
	r.post(api.Completions, `{`)
	generationWorker.Close()
	r.post(api.Completions, plain)
	scraped := r.get(api.MetricsPath)
	for _, line := range []string{
		"total_requests_total 2", "stream_requests_total 1", "nonstream_requests_total 1", "total_responses_total 1",
		"validation_exceptions_total 1", "http_exceptions_total 0", "internal_errors_total 1", "baton_router_active_requests 0",
		"ctx_total_requests_total 2", "ctx_error_requests_total 0", "ctx_completed_requests_total 2",
		"gen_total_requests_total 2", "gen_error_requests_total 1", "gen_completed_requests_total 2",
	} {
		expect(t, line, strings.Contains(scraped, "\n"+line+"\n"), true)
	}
}

func TestABrowserIsSentToTheLivePage(t *testing.T) {
	r, _, _ := startPair(t, foreign, holding, holding)
	response, err := r.open(t.Context(), http.MethodGet, "/", "")
	if err != nil {
		t.Fatal(err)
	}
	defer func() { _ = response.Body.Close() }()
	expect(t, "the page at /", strings.Contains(r.rest(response), "<title>"), true)
	expect(t, "the redirect has an id", response.Request.Response.Header.Get(api.RequestIDHeader) != "", true)
}
