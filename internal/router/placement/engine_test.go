package placement

import (
	"fmt"
	"slices"
	"strings"
	"testing"
	"testing/synctest"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/testevents"
)

type starter = func(policy string, edits ...func(*config.Router)) fleet

// An engine's prompt k is two blocks of 16 tokens, and one more token.
func enginePrompt(k int) []int32 { return run(100*k, 33) }

func stores(k int) []byte {
	return testevents.Batch(testevents.Stored(10*k, nil, 16, enginePrompt(k)[:32]))
}
func evicts(k int) []byte { return testevents.Batch(testevents.Removed(10*k, 2)) }

// look says where a request would go, and how much is cached there.
func (f fleet) look(r *Request) *Call {
	call := f.Pick(Context, r)
	call.End(false)
	return call
}

// expectRanks checks which of the prompts 0 to 9 are believed to be cached, and on which rank.
func (f fleet) expectRanks(t *testing.T, want string) {
	t.Helper()
	settle(0)
	var got []string
	for k := range 10 {
		if call := f.look(askIDs(enginePrompt(k))); call.MatchedTokens == 32 {
			got = append(got, fmt.Sprint(k, "@", call.Rank))
		}
	}
	if strings.Join(got, " ") != want {
		t.Errorf("prompts are believed to be at %v, want %s", got, want)
	}
}

// J2: an engine's events are repeated, dropped and garbled, and one rank restarts. Each
// is counted, and the index of that rank, and no other, comes back to what it has.
func TestJ2_EngineEvents(t *testing.T) {
	eachEngine(t, 2, func(t *testing.T, e *simulatedEngine, start starter) {
		first, second := e.publishers[0], e.publishers[1]
		first.Publish(stores(0)) // before the router is there
		f := start(config.RouterKVCacheAware)
		second.Publish(stores(1))
		second.Repeat()
		f.expectRanks(t, "0@0 1@1")
		f.expectMetric(t, "baton_router_kv_blocks", "w0:80", 4)

		second.Drop(evicts(1))
		second.Publish(stores(2))
		f.expectRanks(t, "0@0 2@1")
		f.expectMetric(t, "baton_router_kv_replays_total", "w0:80", 1)
		f.expectMetric(t, misplaced, "repeated", 1)
		f.expectMetric(t, resyncs, "w0:80", 0)

		second.Drop(evicts(2))
		second.Forget()
		second.Publish(stores(3))
		f.expectRanks(t, "0@0 3@1")
		f.expectMetric(t, resyncs, "gap", 1)

		settle(faultLogPause)
		second.Publish([]byte("nonsense"))
		second.Publish(stores(4))
		f.expectRanks(t, "0@0 4@1")
		f.expectMetric(t, resyncs, "undecodable", 1)
		f.expectLogged(t, `worker=w0:80 rank=1 cause="batch 5: the batch is not`, 1)

		first.Restart()
		first.Publish(stores(5))
		first.Publish(stores(6))
		settle(pollInterval)
		f.expectRanks(t, "4@1 5@0 6@0")
		f.expectMetric(t, resyncs, "restart", 1)
	})
}

func TestEventsOverruleGuesses(t *testing.T) {
	eachEngine(t, 1, func(t *testing.T, e *simulatedEngine, start starter) {
		f := start(config.RouterKVCacheAware)
		e.publishers[0].Publish(stores(0))
		settle(0)
		f.Pick(Context, askIDs(enginePrompt(1))).End(true)
		f.expectRanks(t, "0@0 1@0")
		settle(2 * pollInterval)
		f.expectRanks(t, "0@0")
	})
}

func TestARouterThatCameLateLearnsWhatFollowsAnOldPrefix(t *testing.T) {
	eachEngine(t, 1, func(t *testing.T, e *simulatedEngine, start starter) {
		p, ids := e.publishers[0], run(0, 65)
		p.Publish(testevents.Batch(testevents.Stored(1, nil, 16, ids[:32])))
		p.Forget()
		f := start(config.RouterKVCacheAware)
		p.Publish(stores(9))
		settle(0)
		call := f.Pick(Context, askIDs(ids))
		p.Publish(testevents.Batch(testevents.Stored(3, 2, 16, ids[32:64])))
		settle(0)
		call.End(true)
		p.Publish(testevents.Batch(testevents.Removed(4, 1)))
		settle(10 * pollInterval)
		if got := f.look(askIDs(ids)).MatchedTokens; got != 48 {
			t.Errorf("%d tokens are believed to be cached, want 48", got)
		}
	})
}

func TestAdaptersAndSaltsHaveBlocksOfTheirOwn(t *testing.T) {
	eachEngine(t, 1, func(t *testing.T, e *simulatedEngine, start starter) {
		f := start(config.RouterKVCacheAware)
		text := strings.Repeat("Some words to tokenize. ", 10)
		ids := f.language.Load().tokenizer.Encode(text, true)
		event := testevents.Stored(1, nil, 16, ids[:32])
		event["lora_name"], event["cache_salt"] = "sql", "s"
		e.publishers[0].Publish(testevents.Batch(event, testevents.Stored(5, nil, 16, ids[:16])))
		settle(0)
		for fields, want := range map[string]int{`"model":"sql","cache_salt":"s"`: 32, `"model":"sql"`: 0, `"model":"base"`: 16, `"cache_salt":"s"`: 0} {
			for endpoint, field := range map[api.Endpoint]string{api.Completions: "prompt", generatePath: "text"} {
				r := ask(fmt.Sprintf(`{%q:%q,%s}`, field, text, fields))
				if r.Endpoint = endpoint; f.look(r).MatchedTokens != want {
					t.Errorf("%s with %s: want %d tokens cached", endpoint, fields, want)
				}
			}
		}
	})
}

func topic(name string, turns int) *Request {
	messages := strings.Repeat(fmt.Sprintf(`{"role":"user","content":"%s"},`, strings.Repeat(name+" ", 500)), turns)
	return ask(`{"messages":[` + messages + `{"role":"user","content":"Go on."}]}`)
}

func expectConversationsStay(t *testing.T, f fleet) {
	t.Helper()
	homes := map[string]string{}
	for turn := 1; turn <= 3; turn++ {
		for _, name := range [][]string{{"cats", "dogs"}, {"dogs", "cats"}}[turn%2] {
			r := topic(name, turn)
			call := f.Pick(Context, r)
			call.End(true)
			at, before := fmt.Sprint(call.Address, call.Rank), call.PromptTokens*(turn-1)/turn
			if turn > 1 && (homes[name] != at || call.MatchedTokens < before*85/100 || call.MatchedTokens > before) {
				t.Errorf("turn %d of %s went from %s to %s, with %d of %d tokens", turn, name, homes[name], at, call.MatchedTokens, call.PromptTokens)
			}
			if homes[name] = at; r.read.tried || call.BlockSize() != 0 {
				t.Error("the prompt was tokenized")
			}
		}
	}
	if homes["cats"] == homes["dogs"] {
		t.Errorf("both are at %s", homes["cats"])
	}
}

func TestWithoutEventsPrefixesAreFoundByText(t *testing.T) {
	eachEngine(t, 2, func(t *testing.T, e *simulatedEngine, start starter) {
		expectConversationsStay(t, start(config.RouterLeastWork, func(r *config.Router) { r.PrefixIndex = config.IndexApproximate }))

		f := start(config.RouterKVCacheAware, func(r *config.Router) { r.TokenizerDir = "" })
		expectConversationsStay(t, f)
		f.expectLogged(t, "publishes KV events, but without a tokenizer", 1)

		e.publishers[0].Stop()
		e.publishers[1].Stop()
		f = start(config.RouterKVCacheAware)
		expectConversationsStay(t, f)
		f.expectLogged(t, "cannot subscribe", 2)
		e.publishers[1].Restart()
		e.publishers[1].Publish(stores(1))
		settle(pollInterval)
		f.expectRanks(t, "1@1")
	})
	approximate := routing(t, config.RouterKVCacheAware, func(r *config.Router) { r.PrefixIndex, r.TokenizerDir = config.IndexApproximate, "" })
	expectConversationsStay(t, newFleet(t, approximate, simulatedWorkers(2)...).running(t))
}

func TestTextIsForgottenAsTheCacheWouldForgetIt(t *testing.T) {
	eachEngine(t, 1, func(t *testing.T, e *simulatedEngine, start starter) {
		e.silent = true
		f := start(config.RouterKVCacheAware)
		for i := range 40 { // of 750 tokens or more each, in a cache of 16,000
			f.Pick(Context, topic(fmt.Sprint("topic", i), 1)).End(true)
		}
		settle(2 * guessAge)
		if f.look(topic("topic10", 1)).MatchedTokens > 0 || f.look(topic("topic35", 1)).MatchedTokens == 0 {
			t.Error("an old prompt is remembered, or a recent one is not")
		}
		e.stopped.Store(true)
		settle(pollInterval)
		f.expectMetric(t, "baton_router_kv_blocks", "w0:80", 0)
	})
}

func TestExactWithoutEventsGoesByTheTokensSent(t *testing.T) {
	eachEngine(t, 1, func(t *testing.T, e *simulatedEngine, start starter) {
		e.silent = true
		f := start(config.RouterKVCacheAware, func(r *config.Router) { r.PrefixIndex = config.IndexExact })
		f.Pick(Context, askIDs(enginePrompt(1))).End(true)
		f.expectRanks(t, "1@0")
		f.expectLogged(t, "announces no KV events", 1)
	})
}

func (f fleet) expectPicks(t *testing.T, want ...int) (calls []*Call) {
	t.Helper()
	var got []int
	for i := range want {
		calls = append(calls, f.Pick(Context, askIDs(run(1000*i, 100))))
		got = append(got, calls[i].Rank)
	}
	if slices.Sort(got); !slices.Equal(got, want) {
		t.Errorf("picked the ranks %v, want %v", got, want)
	}
	return calls
}

func TestLoadIncludesOtherClientsButNoCallTwice(t *testing.T) {
	for _, policy := range []string{config.RouterLoadBalancing, config.RouterKVCacheAware, config.RouterLeastWork} {
		eachEngine(t, 2, func(t *testing.T, e *simulatedEngine, start starter) {
			f := start(policy)
			f.look(askIDs(run(0, 100)))
			e.setLoads(rankLoad{running: 3, waiting: 1, used: 0.5}, rankLoad{})
			f.expectPicks(t, 1, 1, 1)
			if share, known := f.CacheUse("w0:80"); share != 0.25 || !known {
				t.Errorf("%s: the use of the cache is %g, %v", policy, share, known)
			}
			e.setLoads(rankLoad{running: 5}, rankLoad{running: 3})
			f.expectPicks(t, 1)
			e.setLoads(rankLoad{waiting: 1, used: 0.99}, rankLoad{running: 50})
			f.expectPicks(t, 1, 1)
		})
	}
}

func TestRanksFollowARestartWithOtherFlags(t *testing.T) {
	eachEngine(t, 3, func(t *testing.T, e *simulatedEngine, start starter) {
		f := start(config.RouterRoundRobin)
		calls := f.expectPicks(t, 0, 1, 2)
		e.setLoads(rankLoad{}, rankLoad{})
		settle(describeInterval)
		if after := f.expectPicks(t, 0, 0, 1, 1); calls[0].Ranks != 3 || after[0].Ranks != 2 {
			t.Errorf("%d ranks, and then %d", calls[0].Ranks, after[0].Ranks)
		}
		for _, call := range calls {
			call.End(true)
		}
		f.expectMetric(t, "baton_router_worker_requests", "context", 4)
	})
}

func TestAnEngineThatLeavesLeavesNothing(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		stays, leaves := newSimulatedEngine(config.DialectVLLM, 1), newSimulatedEngine(config.DialectVLLM, 2)
		leaves.publishers[1].Publish(stores(1))
		f := newFleet(t, enginesOf(t, config.DialectVLLM, config.RouterLeastWork), stays, leaves).running(t)
		f.expectRanks(t, "1@1")
		if f.Pick(Context, askIDs(enginePrompt(1)), "w1:80", "w0:80").Address != "w1:80" || f.Pick(Generation, askIDs(enginePrompt(1)), "w0:80").Address != "w0:80" {
			t.Error("the workers on offer were not those chosen from")
		}
		f.SetWorkers(nil, []string{"w0:80"})
		leaves.publishers[1].Publish(stores(2))
		settle(pollInterval)
		hashes := (&prompt{ids: enginePrompt(1)}).blocks(byRunningHash.of(16), &f.adapters).Hashes
		if matched := f.atlas.match(hashes); slices.Max(matched) > 0 || len(f.atlas.unused) != len(matched)-1 {
			t.Errorf("matches %v, and the numbers %v are free", matched, f.atlas.unused)
		}
	})
}

func FuzzGauges(f *testing.F) {
	f.Add("sglang:num_running_reqs{dp_rank=\"1\",tp_rank=\"0\"} 4\nsglang_token_usage NaN\nsglang:num_queue_reqs -Inf\n")
	f.Fuzz(func(t *testing.T, text string) {
		page, _ := readGauges(strings.NewReader(text), sglangGauges.names())
		for _, l := range sglangGauges.read(page) {
			if l.running < 0 || l.waiting < 0 || !(l.used >= 0) {
				t.Errorf("read %+v", l)
			}
		}
	})
}
