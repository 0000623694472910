package worker

import (
	"encoding/base64"
	"encoding/json/v2"
	"net"
	"net/http"
	"net/netip"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/transfer"
)

func (w running) endpoint() string {
	w.t.Helper()
	return gjson.Get(w.get(api.ServerInfoPath), "disaggregated_params.ctx_info_endpoint.0").Str
}

// bothLegs sends a request generation first, and returns the two responses.
func bothLegs(first, second running, request, params fields, endpoint any, entry string) (context, generation *http.Response) {
	params = params.with(fields{"schedule_style": 1})
	generated := make(chan *http.Response, 1)
	go func() {
		defer close(generated)
		generated <- second.open(request.with(fields{"disaggregated_params": params.with(fields{
			"request_type": "generation_only", "ctx_dp_rank": 0, "ctx_info_endpoint": endpoint,
		})}), entry)
	}()
	context = first.open(request.with(fields{"stream": nil, "stream_options": nil, "disaggregated_params": params.with(fields{"request_type": "context_only"})}), entry)
	return context, <-generated
}

func TestGenerationFirst(t *testing.T) {
	first, second := startLlama(t), startLlama(t)
	id := int64(1<<63 - 1)
	for _, request := range []fields{
		chatting("Hi").with(sampled).with(fields{"n": 2, "logprobs": true}).with(streaming),
		sampled.with(fields{"prompt": "Hi", "echo": true, "logprobs": 1}),
		{"prompt": "Hi", "logit_bias": fields{"1": 100}}, // the first token ends it
		{"prompt": "Hi", "logit_bias": fields{"1": 100}, "min_tokens": 1, "seed": 1},
	} {
		want := first.outcomesOf(first.open(request, ""))
		for _, way := range []struct {
			params   fields
			endpoint any
			entry    string
		}{
			{fields{"disagg_request_id": id}, first.endpoint(), ""},
			{fields{"disagg_id": id - 1}, []string{first.endpoint()}, ""},
			{fields{"disagg_request_id": 1}, first.endpoint(), api.NewEntry(api.Chat).Header()},
		} {
			context, generation := bothLegs(first, second, request, way.params, way.endpoint, way.entry)
			expect(t, "context", first.outcomesOf(context)[0].Finish, "length")
			expect(t, "header", generation.Header.Get(api.HandOverHeader), api.HandOverReceived)
			expectAll(t, "outcomes", second.outcomesOf(generation), want)
		}
		id -= 2
	}
	expect(t, "recomputed", second.metric(recomputed), "0")
	first.awaitClean()
	second.awaitClean()
	first.expectRefusal(fields{"prompt": "Hi", "disaggregated_params": fields{"request_type": "context_only", "schedule_style": 1}}, api.RequestIDField, "required")
}

func TestGenerationFirstTakesPromptAndCacheHitsFromTheHold(t *testing.T) {
	cfg := configure(t, "llama")
	cfg.ChatTemplate = "{{ messages[0].content * 9 }}"
	first, second := startWorker(t, cfg), startLlama(t)
	request := chatting("Hello").with(sampled)
	want := first.whole(request)
	_, generation := bothLegs(first, second, request, fields{"disagg_request_id": 5}, first.endpoint(), "")
	got := second.chunksOf(generation)[0]
	expect(t, "choices", got.Get("choices").Raw, want.Get("choices").Raw)
	expect(t, "cached", got.Get("usage.prompt_tokens_details.cached_tokens").Int(), want.Get("usage.prompt_tokens").Int()-1)
}

// The lease is ten minutes, so the generation worker can only have been told.
func TestARefusedContextLegReleasesTheOther(t *testing.T) {
	cfg := configure(t, "llama")
	cfg.MaxSeqLen = 8
	first, second := startWorker(t, cfg), startLlama(t)
	request := sampled.with(fields{"prompt": make([]int, 9)})
	context, generation := bothLegs(first, second, request, fields{"disagg_request_id": 5}, first.endpoint(), "")
	expect(t, "status", context.StatusCode, http.StatusBadRequest)
	expect(t, "header", generation.Header.Get(api.HandOverHeader), api.HandOverRecomputed)
	expect(t, "outcome", second.outcomeOf(generation), second.ask(request))
}

func TestARepeatedIDSparesTheFirstHold(t *testing.T) {
	w := startLlama(t)
	request := fields{"prompt": "Hi", "disaggregated_params": fields{"request_type": "context_only", "schedule_style": 1, "disagg_request_id": 5}}
	w.whole(request)
	w.expectRefusal(request, api.RequestIDField, "another request")
	expect(t, "holds", w.metric("baton_kv_holds"), "1")
}

func TestAStaleEndpointHeals(t *testing.T) {
	cfg := configure(t, "llama")
	first, second := startWorker(t, cfg), startLlama(t)
	stale := first.endpoint()
	http.DefaultClient.CloseIdleConnections()
	first.stop()
	cfg.Port = int(netip.MustParseAddrPort(strings.TrimPrefix(first.url, "http://")).Port())
	first = startWorker(t, cfg)
	expect(t, "a new endpoint", first.endpoint() != stale, true)
	_, generation := bothLegs(first, second, sampled.with(fields{"prompt": "Hi"}), fields{"disagg_request_id": 5}, stale, "")
	expect(t, "header", generation.Header.Get(api.HandOverHeader), api.HandOverReceived)
}

// If any choice goes on, all must, whichever of them a router looks at.
func TestContextAnswerWithChoices(t *testing.T) {
	first, second := startLlama(t), startLlama(t)
	request := sampled.with(fields{"prompt": "Hi", "n": 2, "echo": true, "logprobs": 1})
	tokens := first.whole(request.with(contextOnly)).Get("choices.#.disaggregated_params.first_gen_tokens.0").Array()

	mixed := request.with(fields{"stop_token_ids": []int64{tokens[0].Int()}})
	answer := first.whole(mixed.with(contextOnly))
	expect(t, "reasons", answer.Get("choices.#.finish_reason").Raw, `["length","length"]`)
	expectAll(t, "one goes on", second.outcomesOf(second.open(handOn(mixed, answer.Raw), "")), first.askAll(mixed))

	ended := request.with(fields{"stop_token_ids": []int64{tokens[0].Int(), tokens[1].Int()}})
	expectAll(t, "none does", second.outcomesOf(second.open(ended.with(contextOnly), "")), first.askAll(ended))
	second.awaitClean()
}

func TestBenchmarkMode(t *testing.T) {
	plain := fields{"prompt": make([]int, 70), "max_tokens": 4, "ignore_eos": true, "detokenize": false}
	request := plain.with(fields{"disaggregated_params": fields{"request_type": "generation_only", "first_gen_tokens": []int{7}, "ctx_request_id": 1}})
	startLlama(t).expectRefusal(request, api.OpaqueStateField, "TRTLLM_DISAGG_BENCHMARK_GEN_ONLY")

	cfg := configure(t, "llama")
	cfg.BenchmarkGenOnly = true
	w := startWorker(t, cfg)
	expect(t, "answer", w.whole(request).Get("[choices.0.token_ids.0,usage.completion_tokens]").Raw, "[7,4]")
	expect(t, "cached", w.whole(plain).Get("usage.prompt_tokens_details.cached_tokens").Int(), 0)
	w.awaitClean()
}

// startDecoy returns an address, and a check that nothing has connected to it.
func startDecoy(t *testing.T) (netip.AddrPort, func()) {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return netip.MustParseAddrPort(listener.Addr().String()), func() {
		own, err := net.Dial("tcp", listener.Addr().String())
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = own.Close() }()
		first, err := listener.Accept()
		if err != nil {
			t.Fatal(err)
		}
		defer func() { _ = first.Close() }()
		expect(t, "the decoy's first caller", first.RemoteAddr().String(), own.LocalAddr().String())
	}
}

func generationOnly(params fields) fields {
	return fields{"prompt": "Hi", "disaggregated_params": params.with(fields{"request_type": "generation_only", "disagg_request_id": 5})}
}

// A handle is altered to name a decoy, which must see no connection.
func TestK1_AnAlteredHandleIsNeverDialled(t *testing.T) {
	w := startLlama(t)
	decoy, expectUntouched := startDecoy(t)
	answer := w.whole(sampled.with(fields{"prompt": "Hi"}).with(contextOnly))
	state, err := base64.StdEncoding.DecodeString(answer.Get("choices.0.disaggregated_params.encoded_opaque_state").Str)
	expect(t, "error", err, nil)
	altered := strings.Replace(string(state), stateOf(t, answer.Raw).Address, decoy.String(), 1)
	w.expectRefusal(generationOnly(fields{"encoded_opaque_state": []byte(altered)}), api.OpaqueStateField, "checksum")
	altered = strings.Replace(w.endpoint(), strings.TrimPrefix(w.url, "http://"), decoy.String(), 1)
	w.expectRefusal(generationOnly(fields{"ctx_info_endpoint": altered}), api.EndpointField, "altered")
	expectUntouched()

	for bit := range 8 * len(state) {
		state[bit/8] ^= 1 << (bit % 8)
		if _, err := parseOpaqueState(state); err == nil {
			t.Errorf("%s passes", state)
		}
		state[bit/8] ^= 1 << (bit % 8)
	}
}

func TestWithAKeyOnlySignedHandlesAreDialled(t *testing.T) {
	cfg := configure(t, "llama")
	cfg.InternalRequestAuthKey, cfg.AllowKeylessRouter = "right", true
	w := startWorker(t, cfg)
	signed := func(key string, request fields) running {
		params, err := json.Marshal(request["disaggregated_params"])
		expect(t, "error", err, nil)
		return running{t: t, url: w.url, header: http.Header{api.SignatureHeader: {api.Sign(key, params)}}}
	}
	decoy, expectUntouched := startDecoy(t)
	forged, err := opaqueState{Address: decoy.String(), Ticket: transfer.NewTicket()}.encode()
	expect(t, "error", err, nil)
	for _, params := range []fields{{"encoded_opaque_state": forged}, {"ctx_info_endpoint": endpoint{host: "127.0.0.1", httpPort: decoy.Port(), transferPort: decoy.Port()}.String()}} {
		for _, key := range []string{"", "wrong"} {
			request := generationOnly(params)
			expect(t, "status", signed(key, request).open(request, "").StatusCode, http.StatusUnauthorized)
		}
	}
	expectUntouched()

	request := sampled.with(fields{"prompt": "Hi"})
	request = handOn(request, w.whole(request.with(contextOnly)).Raw)
	expect(t, "signed", signed("right", request).open(request, "").Header.Get(api.HandOverHeader), api.HandOverReceived)
}

func FuzzEndpoint(f *testing.F) {
	f.Add(endpoint{"fe80::1%eth0", 80, 81, secret{1}}.String())
	f.Fuzz(func(t *testing.T, text string) {
		if e, err := parseEndpoint(text); err == nil && (e.String() != text || e.host == "") {
			t.Fatalf("%q reads as %v", text, e)
		}
	})
}
