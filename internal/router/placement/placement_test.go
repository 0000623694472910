package placement

import (
	"context"
	"encoding/json/v2"
	"fmt"
	"maps"
	"net/http"
	"slices"
	"strings"
	"sync"
	"testing"
	"testing/synctest"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/testmodel"
)

// routing gives both roles a policy, and the tiny Llama's tokenizer.
func routing(tb testing.TB, name string, edits ...func(*config.Router)) func(*config.Disagg) {
	router := config.DefaultRouter(name)
	router.TokenizerDir = testmodel.Dir(tb, "llama")
	for _, edit := range edits {
		edit(&router)
	}
	return func(c *config.Disagg) { c.ContextServers.Router, c.GenerationServers.Router = router, router }
}

func simulatedWorkers(count int) (workers []http.Handler) {
	for range count {
		workers = append(workers, newSimulatedWorker(1000, 4, 16))
	}
	return workers
}

func (f fleet) prepared(tb testing.TB) fleet {
	tb.Helper()
	if err := f.Prepare(tb.Context()); err != nil {
		tb.Fatal(err)
	}
	return f
}

// running follows the workers until the test ends.
func (f fleet) running(t *testing.T) fleet {
	t.Helper()
	f.prepared(t)
	ctx, cancel := context.WithCancel(t.Context())
	var run sync.WaitGroup
	run.Go(func() { f.Run(ctx) })
	t.Cleanup(func() { cancel(); run.Wait() })
	return f
}

// metric sums the series of a name that have a label with this value.
func (f fleet) metric(t *testing.T, name, label string) (sum float64) {
	t.Helper()
	families, err := f.registry.Gather()
	if err != nil {
		t.Fatal(err)
	}
	for _, family := range families {
		for _, series := range family.GetMetric() {
			for _, pair := range series.GetLabel() {
				if family.GetName() == name && pair.GetValue() == label {
					sum += series.GetGauge().GetValue() + series.GetCounter().GetValue()
				}
			}
		}
	}
	return sum
}

func (f fleet) expectMetric(t *testing.T, name, label string, want float64) {
	t.Helper()
	if got := f.metric(t, name, label); got != want {
		t.Errorf("%s{%s} is %g, want %g", name, label, got, want)
	}
}

func (f fleet) expectLogged(t *testing.T, text string, times int) {
	t.Helper()
	if got := strings.Count(f.log.String(), text); got != times {
		t.Errorf("%q is logged %d times, want %d:\n%s", text, got, times, f.log)
	}
}

func ask(body string) *Request {
	object, _ := api.ParseObject([]byte(body)) // what is not JSON has no prompt
	if object.Raw("messages") != nil {
		return &Request{Endpoint: api.Chat, Object: object}
	}
	return &Request{Endpoint: api.Completions, Object: object}
}

func askIDs(ids []int32) *Request {
	list, _ := json.Marshal(ids) // it cannot fail
	return ask(fmt.Sprintf(`{"prompt":%s}`, list))
}

func says(text string) string {
	return fmt.Sprintf(`{"messages":[{"role":"user","content":%q}]}`, text)
}

// run is consecutive token ids.
func run(first, length int) (ids []int32) {
	for i := range length {
		ids = append(ids, int32(first+i))
	}
	return ids
}

var allPolicies = []string{config.RouterRoundRobin, config.RouterLoadBalancing, config.RouterKVCacheAware, config.RouterConversation, config.RouterLeastWork}

func TestLoadIsTheLiveCalls(t *testing.T) {
	for _, name := range allPolicies {
		f := newFleet(t, routing(t, name), simulatedWorkers(3)...).running(t)
		calls := make([]*Call, 100)
		var all sync.WaitGroup
		for i := range calls {
			all.Go(func() {
				r := askIDs(run(i%7, 20))
				first := f.Pick(Context, r)
				calls[i] = f.Pick(Generation, r, "w1", "w2")
				if calls[i].Address == "w0" {
					t.Errorf("%s took a worker that was not on offer", name)
				}
				first.End(i%2 == 0)
				first.End(true)
			})
		}
		all.Wait()
		f.expectMetric(t, "baton_router_worker_requests", "context", 0)
		f.expectMetric(t, "baton_router_worker_requests", "generation", 100)
		for _, call := range calls {
			call.End(false)
		}
		f.expectMetric(t, "baton_router_worker_requests", "generation", 0)
	}
}

func TestAWorkerThatLeavesKeepsItsCallsAndThenLeavesNothing(t *testing.T) {
	for _, name := range allPolicies {
		f := newFleet(t, routing(t, name), simulatedWorkers(3)...).running(t)
		call := f.Pick(Generation, askIDs(run(0, 20)), "w2")
		f.SetWorkers([]string{"w0"}, []string{"w1"})
		f.expectMetric(t, "baton_router_worker_requests", "w2", 1)
		if f.Pick(Generation, askIDs(run(0, 20)), "w2") != nil || f.Pick(Generation, askIDs(run(0, 20))).Address != "w1" {
			t.Errorf("%s picks a worker that has left the role", name)
		}
		call.End(true)
		if families, err := f.registry.Gather(); err != nil || strings.Contains(fmt.Sprint(families), "w2") {
			t.Errorf("%s still has series of it: %v, %v", name, families, err)
		}
	}
}

func TestUseTokensWeighsChatsOnBothRoles(t *testing.T) {
	f := newFleet(t, routing(t, config.RouterLoadBalancing, func(r *config.Router) { r.UseTokens = true }), simulatedWorkers(2)...).prepared(t)
	for _, role := range []Role{Context, Generation} {
		var got []string
		// Characters count, not bytes.
		for _, text := range []string{strings.Repeat("a", 100), strings.Repeat("語", 60), strings.Repeat("語", 60), "a"} {
			got = append(got, f.Pick(role, ask(says(text))).Address)
		}
		if !slices.Equal(got, []string{"w0", "w1", "w1", "w0"}) {
			t.Errorf("%s: picked %v", role, got)
		}
	}
}

func TestConversationOptions(t *testing.T) {
	preamble := strings.Repeat("The same words for all. ", 10)
	for _, c := range []struct {
		skip     int
		tokenIDs bool
		joins    bool
	}{{0, false, true}, {len(preamble) / charactersPerSkip, false, false}, {0, true, true}, {len(preamble), true, false}} {
		f := newFleet(t, routing(t, config.RouterConversation, func(r *config.Router) {
			r.TokensPerBlock, r.HashSkipCount, r.UseTokenIDs = 4, c.skip, c.tokenIDs
		}), simulatedWorkers(2)...).prepared(t)
		first, second := f.Pick(Context, ask(says(preamble+"Cats?"))), f.Pick(Context, ask(says(preamble+"Dogs?")))
		if joined := first.Address == second.Address; joined != c.joins {
			t.Errorf("%+v: joined is %v", c, joined)
		}
	}
}

func TestSharedPrefixDoesNotPullAllToOneWorker(t *testing.T) {
	for _, role := range []Role{Context, Generation} {
		workers := simulatedWorkers(4)
		workers[0].(*simulatedWorker).compute(run(0, 1000))
		f := newFleet(t, routing(t, config.RouterLeastWork), workers...).prepared(t)
		for i := range 100 {
			f.Pick(role, askIDs(append(run(0, 1000), run(1000+100*i, 100)...)))
		}
		for _, address := range []string{"w0", "w1", "w2", "w3"} {
			if got := f.metric(t, "baton_router_worker_requests", address); got < 20 {
				t.Errorf("%s: %s has %g of 100 requests", role, address, got)
			}
		}
	}
}

func TestLeastWorkJoinsAPrefixThatIsStillBeingComputed(t *testing.T) {
	f := newFleet(t, routing(t, config.RouterLeastWork), simulatedWorkers(2)...).prepared(t)
	first, second := f.Pick(Context, askIDs(run(0, 100))), f.Pick(Context, askIDs(run(0, 110)))
	if second.Address != first.Address || second.MatchedTokens != 0 {
		t.Errorf("went to %s and then %s, where %d tokens are said to be cached already", first.Address, second.Address, second.MatchedTokens)
	}
}

func TestConditionalGetsTheChosenWorkersMatch(t *testing.T) {
	workers := simulatedWorkers(2)
	workers[0].(*simulatedWorker).compute(run(0, 9))
	workers[1].(*simulatedWorker).compute(run(0, 30))
	f := newFleet(t, func(c *config.Disagg) {
		routing(t, config.RouterRoundRobin)(c)
		c.Conditional = &config.Conditional{}
	}, workers...).prepared(t)
	for _, want := range []int{8, 12} { // neither the last token nor a short block counts
		if call := f.Pick(Generation, askIDs(run(0, 16))); call.MatchedTokens != want || call.PromptTokens != 16 {
			t.Errorf("%s has %d of %d tokens, want %d of 16", call.Address, call.MatchedTokens, call.PromptTokens, want)
		}
	}
}

func TestWhereTheTokenizerComesFrom(t *testing.T) {
	named := func(name string) func(*config.Router) { return func(r *config.Router) { r.TokenizerDir = name } }
	offering := newSimulatedWorker(10, 4, 16)
	offering.tokenizer = testmodel.Dir(t, "llama")
	f := newFleet(t, routing(t, config.RouterKVCacheAware, named("")), &standIn{}, offering).prepared(t)
	if f.Pick(Context, ask(says("Hello"))).PromptTokens == 0 {
		t.Error("the worker's tokenizer was not used")
	}

	for name, want := range map[string]string{"": "names no model", "some/model": "there is no hub in tests"} {
		err := newFleet(t, routing(t, config.RouterKVCacheAware, named(name)), &standIn{}).Prepare(t.Context())
		if err == nil || !strings.Contains(err.Error(), want) || !strings.Contains(err.Error(), "tokenizer_dir") {
			t.Errorf("got %v, want an error that says %q and the remedy", err, want)
		}
	}

	f = newFleet(t, routing(t, config.RouterLeastWork, named("")), &standIn{}, &standIn{}).prepared(t)
	f.expectLogged(t, "least_work has no tokenizer", 1)
	f.Pick(Context, ask(says(strings.Repeat("long ", 1000))))
	for range 3 {
		if call := f.Pick(Context, ask(says("short"))); call.Address != "w1" {
			t.Errorf("a short prompt waits behind the long one on %s", call.Address)
		}
	}
}

func TestTheTokenizerFollowsTheWorkers(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		workers := simulatedWorkers(3)
		f := newFleet(t, routing(t, config.RouterLeastWork, func(r *config.Router) { r.TokenizerDir = "" }), workers...).running(t)
		spoken := map[string]string{}
		upgrade := func(i int, model string) {
			w := workers[i].(*simulatedWorker)
			w.mu.Lock()
			w.tokenizer, spoken[fmt.Sprint("w", i)] = testmodel.Dir(t, model), model
			w.mu.Unlock()
			f.SetLanguages(maps.Clone(spoken))
			synctest.Wait()
		}
		tokens := func() int { return f.Pick(Context, ask(`{"prompt":"Hello there, and so on"}`)).PromptTokens }
		none := tokens()
		upgrade(0, "llama")
		old := tokens()
		upgrade(1, "gpt2")
		tied := tokens()
		upgrade(2, "gpt2")
		if upgraded := tokens(); none != 0 || old == 0 || tied != old || upgraded == old || upgraded == 0 {
			t.Errorf("a text has %d tokens with no tokenizer, %d with the old, %d at a tie, and %d after the upgrade", none, old, tied, upgraded)
		}
		f.expectLogged(t, "routing has a tokenizer", 2)
	})
}

var untokenizable = []string{
	`{}`, `{"prompt":null}`, `{"prompt":[]}`, `{"prompt":[[]]}`, `{"prompt":{"a":1}}`, `{"messages":7}`, `{"messages":[{"role":1}]}`,
	`{"messages":[{"role":"user","content":"a"}],"chat_template":"{{ 1 }}"}`,
}

func TestWhatCannotBeTokenizedIsStillRouted(t *testing.T) {
	f := newFleet(t, routing(t, config.RouterKVCacheAware), simulatedWorkers(2)...).prepared(t)
	huge := strings.Repeat("a ", maxTextBytes)
	for _, body := range append([]string{says(huge), `{"prompt":"` + huge + `"}`}, untokenizable...) {
		if call := f.Pick(Context, ask(body)); call.Address == "" || call.PromptTokens != 0 {
			t.Errorf("%.60s: %d tokens on %q", body, call.PromptTokens, call.Address)
		}
	}
}

func FuzzPick(f *testing.F) {
	for _, body := range append([]string{says("a"), `{"prompt":[1,2,3,4,5],"truncate_prompt_tokens":1e30,"n":-1}`}, untokenizable...) {
		f.Add(body)
	}
	var fleets []fleet
	for _, name := range allPolicies {
		fleets = append(fleets, newFleet(f, routing(f, name, func(r *config.Router) { r.UseTokens, r.LoadCap = true, 1 }), simulatedWorkers(2)...).prepared(f))
	}
	f.Fuzz(func(t *testing.T, body string) {
		for _, fleet := range fleets {
			call := fleet.Pick(Context, ask(body))
			if call.MatchedTokens > call.PromptTokens || call.work < 0 {
				t.Errorf("%d of %d tokens match, and %d are left", call.MatchedTokens, call.PromptTokens, call.work)
			}
			call.End(true)
		}
	})
}
