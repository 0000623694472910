package e2e

import (
	"encoding/json/jsontext"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/testmodel"
)

const (
	signingKey      = "0123456789abcdef"
	signed          = "internal_request_auth_key: " + signingKey + "\n"
	generationFirst = "schedule_style: generation_first\n"
	contextCalls    = "ctx_total_requests_total"
)

var styles = map[string]string{"context first": "", "generation first": generationFirst}

// variedRequests use each option whose state must cross the hand-over. Each has one prompt.
func variedRequests(reference server) []request {
	base := request{"seed": 5, "max_tokens": 12, "ignore_eos": true}
	text := base.with(request{"prompt": "Hello there, hello there", "logprobs": 2})
	talk := base.with(chat("Hello there")).with(request{"logprobs": true, "top_logprobs": 2})
	penalties := request{"presence_penalty": 1.5, "frequency_penalty": 0.5, "repetition_penalty": 1.8, "temperature": 0.5}
	requests := []request{
		text, talk, text.with(penalties), talk.with(penalties).with(request{"n": 2}),
		text.with(request{"n": 3, "echo": true}),
		text.with(request{"n": 2, "best_of": 4}),
		text.with(request{"max_tokens": 1, "n": 2, "echo": true}),
		text.with(request{"min_p": 0.05, "top_k": 20, "logit_bias": request{"50": 3}, "truncate_prompt_tokens": 4, "echo": true}),
		randomPrompt(1, 100).with(request{"max_tokens": 40, "n": 2, "detokenize": false}),
	}
	// The first token ends all the choices, or only one, or would but for min_tokens.
	var first []int64
	for _, c := range reference.mustAsk(base.with(request{"prompt": text["prompt"], "n": 3, "detokenize": false})).choices() {
		first = append(first, c.TokenIDs[0])
	}
	return append(requests,
		text.with(request{"n": 3, "echo": true, "stop_token_ids": first}),
		text.with(request{"n": 1, "best_of": 3, "stop_token_ids": first}),
		text.with(request{"n": 3, "echo": true, "stop_token_ids": first[:1]}),
		text.with(request{"stop_token_ids": first, "min_tokens": 3}),
		talk.with(request{"n": 2, "logit_bias": request{"50": 100}, "stop_token_ids": []int{50}}))
}

func (c cluster) expectVariedRequests() {
	c.t.Helper()
	for _, r := range variedRequests(c.reference) {
		want := c.reference.mustAsk(r).outcome
		for _, form := range r.forms() {
			c.router.expect(form, want)
		}
	}
}

func TestEachFlowGivesTheBitsOfOneWorker(t *testing.T) {
	c := layout{context: signed, generation: signed, router: routerYAML{top: signed}}.start(t)
	context, generation := []string{c.context.address()}, []string{c.generation.address()}
	both := []string{c.context.address(), c.generation.address()}
	for name, flow := range map[string]struct {
		context, generation []string
		yaml                string
		handsOver           bool
	}{
		"context first":           {context, generation, "", true},
		"ids in base64":           {context, generation, "gen_tokids_ctxbytes: true", true},
		"generation first":        {context, generation, generationFirst, true},
		"mixed":                   {both, both, "", true},
		"mixed, generation first": {both, both, generationFirst, true},
		"mixed, one generates":    {both, generation, "", true},
		"mixed, alone":            {generation, generation, "", false},
	} {
		t.Run(name, func(t *testing.T) {
			c, before := c, c.generation.metric(receivedBytes)
			c.t, c.router = t, startRouter(t, flow.context, flow.generation, routerYAML{top: signed + flow.yaml})
			c.expectVariedRequests()
			// The generation worker has cached those prompts by now.
			for i := range 4 {
				c.expectReference(randomPrompt(len(name)*100+int(before)+i, 70).with(request{"max_tokens": 2}))
				c.router.mustAsk(request{"prompt": "a", "max_tokens": 1}) // so that turns do not fall in step
			}
			if moved := c.generation.metric(receivedBytes) > before; moved != flow.handsOver {
				t.Errorf("KV moved: %v", moved)
			}
			if failed := c.generation.metric(recomputed) + c.context.metric(recomputed); failed != 0 {
				t.Errorf("%g hand-overs were recomputed", failed)
			}
			c.expectClean()
		})
	}
}

func TestConditionalDisaggregationSkipsTheContextWorkerForAWarmPrompt(t *testing.T) {
	for name, style := range styles {
		t.Run(name, func(t *testing.T) {
			c := layout{router: routerYAML{
				top: style + "conditional_disagg_config: {max_local_prefill_length: 40}", generation: "router: {type: kv_cache_aware}",
			}}.start(t)
			long := randomPrompt(1, 200).with(request{"max_tokens": 5, "logprobs": 1, "n": 2, "presence_penalty": 1})
			upTo := func(length int) request { return long.with(request{"prompt": long["prompt"].([]int)[:length]}) }
			expectContextCalls := func(r request, want float64) {
				t.Helper()
				before := c.router.metric(contextCalls)
				c.router.expect(r, c.reference.mustAsk(r).outcome)
				if got := c.router.metric(contextCalls) - before; got != want {
					t.Errorf("%d tokens made %g context calls, want %g", len(r["prompt"].([]int)), got, want)
				}
			}
			expectContextCalls(upTo(20), 1) // short, but cold
			expectContextCalls(upTo(70), 1)
			c.router.await("baton_router_kv_blocks", func(blocks float64) bool { return blocks >= 2 })
			expectContextCalls(upTo(90), 0)
			expectContextCalls(upTo(64+40).streamed(), 0)
			expectContextCalls(long, 1)
			c.expectVariedRequests()
			expectHandedOver(c.generation)
			c.expectClean()
			c.expectNoLoad(c.router)
		})
	}
}

// F7: n = 3, and then a list of two prompts with n = 2, give 3 and 4 choices with one worker's usage.
func TestF7_SeveralChoicesAndPrompts(t *testing.T) {
	for name, style := range styles {
		t.Run(name, func(t *testing.T) {
			c := layout{router: routerYAML{top: style}}.start(t)
			r := request{"seed": 3, "max_tokens": 6, "ignore_eos": true, "logprobs": 1}
			three := c.expectReference(r.with(request{"prompt": "Hello", "n": 3}))
			four := c.expectReference(r.with(request{"prompt": []string{"Hello", "Goodbye now"}, "n": 2}))
			second := c.router.mustAsk(r.with(request{"prompt": "Goodbye now", "n": 2}))
			if len(three.Others) != 2 || len(four.Others) != 3 || four.CompletionTokens != 24 ||
				four.Others[0].Text != three.Others[0].Text || four.Others[2].Text != second.Others[0].Text {
				t.Errorf("got %+v\nand %+v", three, four)
			}

			many := make([]any, 40) // more than are sent at once
			for i := range many {
				many[i] = randomPrompt(i, 1+i)["prompt"]
			}
			c.expectReference(r.with(request{"prompt": many, "echo": true}))
			best := r.with(request{"prompt": many[:2], "n": 2, "best_of": 3})
			c.router.expect(best, c.reference.mustAsk(best).outcome)
			expectHandedOver(c.generation) // now, since a refusal may cut another prompt's hand-over short

			for _, server := range []server{c.reference, c.router} {
				server.expectRefusal(r.with(request{"prompt": [][]int{{7}, {384}}}), "prompt[1]: ")
			}
			c.expectClean()
		})
	}
}

func TestGenerationFirstHealsWhenTheContextWorkerRestarts(t *testing.T) {
	c := layout{router: routerYAML{top: generationFirst}}.start(t)
	c.expectReference(randomPrompt(1, 50).with(request{"max_tokens": 5}))
	c.context.restart()
	c.expectReference(randomPrompt(2, 50).with(request{"max_tokens": 5}))
	bytes, failed := c.generation.metric(receivedBytes), c.generation.metric(recomputed)
	c.expectReference(randomPrompt(3, 50).with(request{"max_tokens": 5}))
	if c.generation.metric(receivedBytes) == bytes || c.generation.metric(recomputed) != failed {
		t.Error("the hand-over still fails")
	}
	c.expectClean()
}

func TestTheBenchmarkModeDecodesWithNoContextWorker(t *testing.T) {
	t.Setenv("TRTLLM_DISAGG_BENCHMARK_GEN_ONLY", "1")
	generation := startWorker(t, testmodel.Dir(t, "llama"), "")
	router := startRouter(t, nil, []string{generation.address()})
	for _, form := range randomPrompt(1, 100).with(request{"max_tokens": 9, "detokenize": false, "ignore_eos": false}).forms() {
		if got := router.mustAsk(form); len(got.TokenIDs) != 9 || got.TokenIDs[0] != 7 || got.cachedTokens != 0 {
			t.Errorf("got %+v", got)
		}
	}
}

// contextLeg is r as TensorRT-LLM's router sends it to a context worker.
func contextLeg(r request, id int64, style int) request {
	return r.with(request{"stream": false, "stream_options": nil,
		"disaggregated_params": request{"request_type": "context_only", "disagg_request_id": id, "schedule_style": style}})
}

// askContextFirst plays TensorRT-LLM's router as far as the generation request,
// which is nil if the context worker has ended r.
func askContextFirst(context server, r request, id int64) request {
	context.t.Helper()
	body, err := context.read(context.t.Context(), contextLeg(r, id, 0))
	if err != nil {
		context.t.Fatal(err)
	}
	if gjson.Get(body, "choices.0.finish_reason").Str != "length" {
		return nil
	}
	params := request{}
	for name, value := range gjson.Get(body, "choices.0.disaggregated_params").ForEach {
		params[name.Str] = jsontext.Value(value.Raw)
	}
	idsField := "prompt"
	if r["messages"] != nil {
		idsField = "prompt_token_ids"
	}
	return r.with(request{
		idsField: jsontext.Value(gjson.Get(body, "prompt_token_ids").Raw),
		"disaggregated_params": params.with(request{
			"request_type": "generation_only", "schedule_style": 0, "ctx_usage": jsontext.Value(gjson.Get(body, "usage").Raw),
		}),
	})
}

func TestWorkersServeBothFlowsOfTensorRTLLMsRouter(t *testing.T) {
	c := layout{}.start(t)
	info := c.context.get("/server_info").Get("disaggregated_params")
	id := int64(16778315512086529)
	for _, r := range variedRequests(c.reference) {
		want := c.reference.mustAsk(r).outcome
		for _, form := range r.forms() {
			id += 2
			if second := askContextFirst(c.context, form, id); second != nil {
				c.generation.expect(second, want)
			} else if want.CompletionTokens != int64(len(want.choices())) {
				t.Errorf("the context worker ended %v", form)
			}

			var legs sync.WaitGroup
			legs.Go(func() {
				c.generation.expect(form.with(request{"disaggregated_params": request{
					"request_type": "generation_only", "schedule_style": 1, "disagg_request_id": id + 1, "ctx_request_id": id + 1,
					"ctx_dp_rank": info.Get("ctx_dp_rank").Int(), "ctx_info_endpoint": info.Get("ctx_info_endpoint.0").Str,
				}}), want)
			})
			if _, err := c.context.read(t.Context(), contextLeg(form, id+1, 1)); err != nil {
				t.Error(err)
			}
			legs.Wait()
		}
	}
	expectHandedOver(c.generation)
	c.expectClean()
}

// G6: a tool lists its properties as zone, amount, memo. The prompt has them in that order every time.
func TestG6_ThePromptKeepsTheClientsOrder(t *testing.T) {
	const (
		template = `chat_template: "{% for name in tools[0].function.parameters.properties %}{{ name }} {% endfor %}"`
		tools    = `[{"type":"function","function":{"name":"pay","parameters":{"properties":{"zone":{},"amount":{"maximum":1.50},"memo":{}}}}}]`
	)
	model := testmodel.Dir(t, "llama")
	c := cluster{t: t, context: startWorker(t, model, template), generation: startWorker(t, model, template)}
	options := request{"seed": 1, "max_tokens": 8, "ignore_eos": true, "logprobs": true}
	r := chat("Pay").with(options).with(request{"tools": jsontext.Value(tools)})
	ids := promptIDs(c.generation, request{"prompt": "zone amount memo ", "add_special_tokens": false})
	want := c.generation.mustAsk(r.with(request{"prompt_token_ids": ids})).outcome

	var seen [2]tap
	for _, style := range styles {
		c.router = startRouter(t, []string{seen[0].before(c.context)}, []string{seen[1].before(c.generation)}, routerYAML{top: style})
		for i := range 20 {
			c.router.expect(r.forms()[i%2], want)
		}
	}
	for leg := range seen {
		if kept := strings.Count(seen[leg].text(), `"tools":`+tools); kept != 40 {
			t.Errorf("leg %d had the client's tools %d times of 40", leg, kept)
		}
	}
}

func TestABadListCostsNoPrefill(t *testing.T) {
	c := layout{}.start(t)
	prompts := make([]any, 40)
	for i := range prompts {
		prompts[i] = randomPrompt(i, 5)["prompt"]
	}
	c.router.expectRefusal(request{"prompt": append(prompts, []int{7, 384})}, "prompt[40]: has 384")
	c.router.expectRefusal(request{"prompt": prompts, "user": strings.Repeat("u", 1<<20)}, "over 32 MiB in all")
	if calls := c.router.metric(contextCalls); calls != 0 {
		t.Errorf("%g context calls", calls)
	}
}
