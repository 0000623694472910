package dialect_test

import (
	"testing"

	"baton/internal/api"
	"baton/internal/router/dialect"
	"baton/internal/router/dialect/vllm"
)

func beginVLLM(t *testing.T, body, answer string) (dialect.Attempt, *dialect.Outcome) {
	t.Helper()
	a := vllm.Dialect{}.Begin(mustPrepare(t, vllm.Dialect{}, api.Chat, body).Part(0), id)
	outcome, err := a.TakeAnswer([]byte(answer))
	if err != nil {
		t.Fatal(err)
	}
	return a, outcome
}

func TestVLLMsTicketIsRelayedByteForByte(t *testing.T) {
	const members = `{"max_completion_tokens":9,"min_tokens":4,"stream":true,"stream_options":{"later":1},"vllm_xargs":{"a":1`
	a, outcome := beginVLLM(t, members+`,"kv_transfer_params":"decoy"}}`, heldAnswer)
	const forOneToken = `{"max_completion_tokens":1,"min_tokens":1,"stream":false,"vllm_xargs":{"a":1},"max_tokens":1,"kv_transfer_params":`
	expectJSON(t, a.ContextCall(peer, false).Body.Bytes(), nil, forOneToken+
		`{"do_remote_decode":true,"do_remote_prefill":false,"remote_engine_id":null,"remote_block_ids":null,"remote_host":null,"remote_port":null}}`)
	call, err := a.GenerationCall(peer)
	expectJSON(t, call.Body.Bytes(), err, members+`},"kv_transfer_params":`+ticket+`}`)
	expectJSON(t, outcome.Release().Body.Bytes(), nil, forOneToken+ticket+`}`)
}

func TestVLLMsCachedTokensAreTheContextWorkers(t *testing.T) {
	answer := func(cached, ticket string) string {
		return `{"choices":[{}],"usage":{"completion_tokens":1,"prompt_tokens_details":` + cached + `},"kv_transfer_params":` + ticket + `}`
	}
	all, some, none := `{"cached_tokens":40}`, `{"cached_tokens":16}`, `{"cached_tokens":0}`
	for _, c := range []struct{ context, generation, want string }{
		{answer(some, "{}"), answer(all, "null"), answer(some, "null")},
		{answer("null", "{}"), answer(all, "null"), answer(none, "null")},
		{answer("null", `{"remote_prefill_cached_tokens":16}`), answer(all, "null"), answer(some, "null")},
		{answer(some, "{}"), answer(some, ticket), answer(some, "null")},
		{answer(some, "{}"), answer(some, "null"), ""},
		{answer(some, "null"), answer(all, "null"), ""}, // with no hand-over, its own count is true
		{answer(some, "{}"), `{"prompt_token_ids":[1],"choices":[{"text":"a"}],"usage":null}`, ""},
	} {
		a, _ := beginVLLM(t, `{}`, c.context)
		got, err := a.Amend([]byte(c.generation))
		expectJSON(t, got, err, c.want)
	}
}

func TestWhatOneVLLMWorkerServesAlone(t *testing.T) {
	for members, want := range map[string]bool{
		`"n":2,"best_of":2,"max_tokens":null,"stream_options":null`: false,
		`"prompt_logprobs":0`:          true,
		`"echo":true`:                  true,
		`"use_beam_search":true,"n":2`: true,
		`"best_of":2`:                  true,
		`"max_tokens":"many"`:          true,
		`"stream_options":{}`:          true,
	} {
		if r := mustPrepare(t, vllm.Dialect{}, api.Completions, `{"prompt":["a","b"],`+members+`}`); r.Whole != want || r.Whole != (r.Parts() == 1) {
			t.Errorf("%s: whole is %v, in %d parts", members, r.Whole, r.Parts())
		}
	}
	expectInvalid(t, vllm.Dialect{}, api.Chat, `{"n":129}`, "n")
	expectInvalid(t, vllm.Dialect{}, api.Chat, `{"n":"2"}`, "n")
	expectInvalid(t, vllm.Dialect{}, api.Chat, `{"stream":"yes"}`, "stream")
}
