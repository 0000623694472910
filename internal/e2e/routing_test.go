package e2e

import (
	"encoding/json/jsontext"
	"fmt"
	"strings"
	"sync"
	"testing"

	"baton/internal/testmodel"
)

const routingBlock = 8

// routedFleet is two workers of each role. Their block size is not the default, and no router is told it.
type routedFleet struct {
	t                   *testing.T
	context, generation [2]server
}

func startRoutedFleet(t *testing.T) *routedFleet {
	t.Helper()
	f, yaml := &routedFleet{t: t}, fmt.Sprintf("kv_cache_config: {tokens_per_block: %d}", routingBlock)
	// A template that only the workers know, and that shows all that a request can give it.
	const template = `{{ bos_token }}{{ tone }}{{ tools | tojson }}{{ documents | tojson }}` +
		`{% for m in messages %}{{ m.role }}: {{ m.content }}{% endfor %}{% if add_generation_prompt %}And now the answer to that:{% endif %}`
	for i := range 2 {
		f.context[i] = startWorker(t, testmodel.Dir(t, "llama"), yaml, "--chat_template", template)
		f.generation[i] = startWorker(t, testmodel.Dir(t, "llama"), yaml, "--chat_template", template)
	}
	return f
}

func (f *routedFleet) startRouter(options string) server {
	f.t.Helper()
	yaml := "router: {" + options + "}"
	return startRouter(f.t,
		[]string{f.context[0].address(), f.context[1].address()}, []string{f.generation[0].address(), f.generation[1].address()},
		routerYAML{top: yaml})
}

func knownBlocks(worker server) string {
	return fmt.Sprintf(`baton_router_kv_blocks{worker=%q}`, worker.address())
}

func exactly(want float64) func(float64) bool { return func(got float64) bool { return got == want } }

// expectWarm asks more often than there are workers, so that rotation would reach a cold one.
func expectWarm(router server, r request) {
	router.t.Helper()
	for range 3 {
		if got := router.mustAsk(r); got.cachedTokens < got.PromptTokens-routingBlock {
			router.t.Errorf("%d of %d tokens were cached for %s", got.cachedTokens, got.PromptTokens, mustMarshal(r))
		}
	}
}

func TestEachPolicyGivesOneAnswer(t *testing.T) {
	f := startRoutedFleet(t)
	reference := startServer(t, "0", f.context[0].args)
	for i, options := range []string{
		"type: round_robin", "type: load_balancing, use_tokens: true", "type: kv_cache_aware", "type: kv_cache_aware, load_cap: 0.5",
		"type: conversation, tokens_per_block: 4", "type: conversation, use_token_ids: true", "type: least_work",
	} {
		router := f.startRouter(options)
		var all sync.WaitGroup
		for turn := range 3 {
			for _, r := range []request{
				randomPrompt(i, 30+20*turn).with(request{"max_tokens": 4, "logprobs": 1}),
				chat(options + strings.Repeat(" and so on", turn)).with(request{"max_tokens": 4, "logprobs": true, "seed": i}),
			} {
				want := reference.mustAsk(r).outcome
				for _, form := range r.forms() {
					all.Go(func() { router.expect(form, want) })
				}
			}
		}
		all.Wait()
		for k := range 2 {
			router.await(fmt.Sprintf(`baton_router_worker_requests{role="context",worker=%q}`, f.context[k].address()), zero)
			router.await(fmt.Sprintf(`baton_router_worker_requests{role="generation",worker=%q}`, f.generation[k].address()), zero)
		}
		router.process.Stop()
	}
	expectHandedOver(f.generation[0])
	expectHandedOver(f.generation[1])
}

// J3: a repeat goes to the warm worker, and another salt hits nothing. The prompts are
// warmed before the routers start, so only the workers' own block keys can lead there.
func TestJ3_RouterAndWorkerAgreeOnBlockKeys(t *testing.T) {
	f := startRoutedFleet(t)
	const text = "Every block of this prompt must be named alike by the router and by the worker."
	tools := jsontext.Value(`[{"type":"function","function":{"name":"look_up"}}]`) // a map's keys would change places
	var requests []request
	for i, r := range []request{
		chat(text),
		chat(text).with(request{"tools": tools}),
		chat(text).with(request{"documents": []request{{"title": "One"}}}),
		chat(text).with(request{"chat_template_kwargs": request{"tone": "dry"}}),
		chat(text).with(request{"add_special_tokens": true}),
		chat(text).with(request{"add_generation_prompt": false, "truncate_prompt_tokens": 20}),
		{"messages": jsontext.Value(`[{"role":"assistant","content":"` + text + `"}]`), "continue_final_message": true, "truncate_prompt_tokens": 20},
		chat(text).with(request{"prompt_token_ids": randomPrompt(1, 30)["prompt"]}),
		{"prompt": text},
		{"prompt": []string{text}, "add_special_tokens": false},
		{"prompt": text, "truncate_prompt_tokens": 20},
		randomPrompt(2, 50).with(request{"truncate_prompt_tokens": 30}),
	} {
		r = r.with(request{"max_tokens": 2, "cache_salt": fmt.Sprint("tenant-", i)})
		f.context[i%2].mustAsk(r)
		requests = append(requests, r)
	}
	for _, options := range []string{"type: kv_cache_aware, track_routed_blocks: false", "type: least_work"} {
		router := f.startRouter(options)
		for _, r := range requests {
			expectWarm(router, r)
		}
		other := requests[0].with(request{"cache_salt": options})
		if cached := router.mustAsk(other).cachedTokens; cached != 0 {
			t.Errorf("%s: another salt found %d tokens", options, cached)
		}
	}
}

// J2: a second router and a restarted one find the warm worker, and all of them
// forget the blocks of a worker that restarts.
func TestJ2_RoutersRecoverFromRestarts(t *testing.T) {
	f := startRoutedFleet(t)
	first, second := f.startRouter("type: least_work"), f.startRouter("type: kv_cache_aware")
	r, warm := randomPrompt(1, 5*routingBlock+1).with(request{"max_tokens": 2}), &f.context[0]
	first.mustAsk(r)
	second.await(knownBlocks(*warm), exactly(5))
	expectWarm(second, r)
	first.restart()
	expectWarm(first, r)

	warm.restart()
	for _, router := range []server{first, second} {
		router.await(fmt.Sprintf(`baton_router_kv_resyncs_total{cause="restart",worker=%q}`, warm.address()), exactly(1))
		router.await(knownBlocks(*warm), zero)
	}
	first.mustAsk(r)
	expectWarm(first, r)
}
