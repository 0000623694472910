package worker

import (
	"encoding/base64"
	"encoding/json/jsontext"
	"errors"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/transfer"
)

const (
	receivedBytes = `baton_kv_received_bytes_total{transport="tcp"}`
	recomputed    = "baton_kv_recomputed_total"
)

var contextOnly = fields{"disaggregated_params": fields{"request_type": "context_only", "disagg_request_id": int64(1<<62 + 1)}}

// handOn makes the second request as TensorRT-LLM's router does, knowing nothing of Baton.
func handOn(request fields, contextAnswer string) fields {
	params := fields{"schedule_style": 0, "ctx_usage": jsontext.Value(gjson.Get(contextAnswer, "usage").Raw)}
	for key, value := range gjson.Get(contextAnswer, "choices.0.disaggregated_params").ForEach {
		params[key.Str] = jsontext.Value(value.Raw)
	}
	params["request_type"] = "generation_only"
	promptField := "prompt"
	if request["messages"] != nil {
		promptField = "prompt_token_ids"
	}
	return request.with(fields{"disaggregated_params": params, promptField: jsontext.Value(gjson.Get(contextAnswer, "prompt_token_ids").Raw)})
}

func stateOf(t *testing.T, contextAnswer string) opaqueState {
	t.Helper()
	data, decodeErr := base64.StdEncoding.DecodeString(gjson.Get(contextAnswer, "choices.0.disaggregated_params.encoded_opaque_state").Str)
	state, parseErr := parseOpaqueState(data)
	if err := errors.Join(decodeErr, parseErr); err != nil {
		t.Fatalf("%s: %v", contextAnswer, err)
	}
	return state
}

// Without a seed or an extension header, the generation worker goes on with the context worker's noise.
func TestF8_HandOverGivesTheSameBits(t *testing.T) {
	first, second := startLlama(t), startLlama(t)
	for _, request := range []fields{
		{"prompt": "Hello there", "max_tokens": 4, "n": 3, "echo": true, "logprobs": 2, "ignore_eos": true, "frequency_penalty": 1, "cache_salt": "a"},
		{"prompt": "Hello there", "max_tokens": 0, "echo": true, "logprobs": 2, "logit_bias": fields{"1": 100}},
		{"prompt": "Hello there", "max_tokens": 4, "min_tokens": 2, "truncate_prompt_tokens": 3, "logit_bias": fields{"1": 100}},
		{"prompt": "Hello there", "max_tokens": 6, "logprobs": 3, "ignore_eos": true},
		{"prompt": "Hello there", "max_tokens": 1, "ignore_eos": true},
		chatting("Hello there").with(fields{"max_tokens": 6, "logprobs": true, "top_logprobs": 3, "ignore_eos": true}),
	} {
		for _, form := range []fields{{}, streaming} {
			answer := first.read(first.open(request.with(contextOnly), ""))
			response := second.open(handOn(request.with(form), answer), "")
			expect(t, "header", response.Header.Get(api.HandOverHeader), api.HandOverReceived)
			expectAll(t, "outcomes", second.outcomesOf(response), first.askAll(request.with(fields{"seed": stateOf(t, answer).Seed})))
		}
	}
	expect(t, "bytes arrived", second.metric(receivedBytes) != "0", true)
	expect(t, "recomputed", second.metric(recomputed), "0")
	first.awaitClean()
	second.awaitClean()
}

func TestContextAnswer(t *testing.T) {
	w := startLlama(t)
	request, reference := greedy(t)
	answer := w.read(w.open(request.with(contextOnly).with(fields{"logprobs": 2}), ""))
	choice := gjson.Get(answer, "choices.0")
	params := choice.Get("disaggregated_params")
	expect(t, "ids", params.Get("[request_type,ctx_request_id,disagg_request_id]").Raw, `["context_only",4611686018427387905,4611686018427387905]`)
	expect(t, "first token", params.Get("first_gen_tokens.0").Int(), int64(reference.Greedy[0]))
	expect(t, "ranks", params.Get("first_gen_log_probs.0.#.rank").Raw, "[1,2]")
	expect(t, "log-probability", params.Get("first_gen_log_probs.0.0.logprob").Raw, choice.Get("logprobs.token_logprobs.0").Raw)
	expect(t, "end", gjson.Get(answer, "[choices.0.finish_reason,usage.completion_tokens]").Raw, `["length",1]`)
	expect(t, "holds", w.metric("baton_kv_holds"), "1")
}

// KV that was only transferred is no cache hit; what the context worker had cached is.
func TestF5_CachedTokensAreTheContextWorkers(t *testing.T) {
	first, second := startLlama(t), startLlama(t)
	request := sampled.with(fields{"prompt": make([]int, 70)})
	for _, want := range []int64{0, 69} {
		body := second.read(second.open(handOn(request, first.read(first.open(request.with(contextOnly), ""))), ""))
		expect(t, "cached", gjson.Get(body, "usage.prompt_tokens_details.cached_tokens").Int(), want)
		first.awaitClean()
	}
}

// The first token is an end token, or completes a stop string: nothing stays held.
func TestF2_FirstTokenEndsTheRequest(t *testing.T) {
	w := startLlama(t)
	request := sampled.with(fields{"prompt": "Hi"})
	var first gjson.Result
	for seed := 0; first.Get("text").Str == "" || strings.Contains(first.Get("text").Str, "\uFFFD"); seed++ {
		request["seed"] = seed
		first = gjson.Get(w.read(w.open(request.with(fields{"max_tokens": 1}), "")), "choices.0")
	}
	id := gjson.Parse(w.ask(request.with(fields{"max_tokens": 1, "detokenize": false})).TokenIDs).Int()
	for _, stop := range []fields{{"stop": first.Get("text").Str}, {"stop_token_ids": []int64{id}}} {
		got := w.outcomeOf(w.open(request.with(stop).with(contextOnly), ""))
		expect(t, "outcome", got, w.ask(request.with(stop)))
		expect(t, "finish", got.Finish, "stop")
		w.awaitClean()
	}
}

func TestReleasedHoldIsRecomputed(t *testing.T) {
	first, second := startLlama(t), startLlama(t)
	request := sampled.with(fields{"prompt": "Hi", "logprobs": 1})
	for _, releaseFirst := range []bool{false, true} {
		entry := api.NewEntry(api.Completions)
		release := func() {
			expect(t, "status", first.call(http.MethodDelete, api.HoldsPath+entry.Ticket, "", "").StatusCode, http.StatusNoContent)
		}
		if releaseFirst {
			release()
		}
		answer := first.read(first.open(request.with(contextOnly), entry.Header()))
		if !releaseFirst {
			release()
		}
		first.awaitClean()
		response := second.open(handOn(request, answer), "")
		expect(t, "header", response.Header.Get(api.HandOverHeader), api.HandOverRecomputed)
		expect(t, "outcome", second.outcomeOf(response), first.ask(request))
	}
	expect(t, "recomputed", second.metric(recomputed), "2")
	expect(t, "a bad ticket", first.call(http.MethodDelete, api.HoldsPath+"zz", "", "").StatusCode, http.StatusBadRequest)
}

func TestForeignOpaqueStateIsRefused(t *testing.T) {
	w := startLlama(t)
	for state, says := range map[string]string{"\x00\x01\x02": "must be Baton's", `{"version":2}`: "must be Baton's", `{"version":1}`: "has version 1"} {
		params := fields{"request_type": "generation_only", "encoded_opaque_state": []byte(state)}
		w.expectRefusal(fields{"prompt": "Hi", "disaggregated_params": params}, api.OpaqueStateField, says)
	}
}

func FuzzOpaqueState(f *testing.F) {
	valid, err := opaqueState{Address: "[::1]:5", Ticket: transfer.Ticket{1}, Seed: 1<<64 - 1}.encode()
	if err != nil {
		f.Fatal(err)
	}
	f.Add(valid)
	f.Fuzz(func(t *testing.T, data []byte) {
		state, err := parseOpaqueState(data)
		if err != nil {
			return
		}
		again, encodeErr := state.encode()
		if reread, err := parseOpaqueState(again); encodeErr != nil || err != nil || reread != state {
			t.Fatalf("%+v reads back as %+v: %v, %v", state, reread, encodeErr, err)
		}
	})
}
