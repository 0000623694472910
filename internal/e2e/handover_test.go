package e2e

import (
	"slices"
	"strings"
	"sync"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/testmodel"
)

// F1: eight greedy tokens arrive once each, with one finish reason and one [DONE].
func TestF1_TheFirstTokenAppearsOnce(t *testing.T) {
	c := layout{}.start(t)
	greedy := request{"max_tokens": 8, "temperature": 0, "ignore_eos": true}
	for _, r := range []request{{"prompt": "Hello there"}, {"prompt": []int{7, 8, 9}, "detokenize": false}, chat("Hello there")} {
		got := c.expectReference(r.with(greedy))
		if got.CompletionTokens != 8 || got.Finish != "length" || got.Text == "" && len(got.TokenIDs) != 8 {
			t.Errorf("got %+v", got)
		}
	}
	expectHandedOver(c.generation)
	c.expectClean()
}

// F2: the first token ends the request, as the last allowed, as an end token, or by completing a stop string.
func TestF2_TheFirstTokenEndsTheRequest(t *testing.T) {
	for _, base := range []request{{"prompt": "Hello there", "logprobs": 2}, chat("Hello there").with(request{"logprobs": true, "top_logprobs": 2})} {
		model, r, ids := scriptedModel(t, base, "a")
		c := layout{model: model}.start(t)
		editJSON(t, model, "generation_config.json", func(config map[string]any) { config["eos_token_id"] = ids })
		ending := layout{model: model}.start(t)
		for _, want := range []struct {
			cluster      cluster
			more         request
			text, finish string
		}{
			{c, request{"max_tokens": 1}, "a", "length"},
			{c, request{"stop": "a"}, "", "stop"},
			{c, request{"stop": "a", "include_stop_str_in_output": true}, "a", "stop"},
			{c, request{"stop_token_ids": ids}, "", "stop"},
			{ending, request{"ignore_eos": false}, "", "stop"},
		} {
			got := want.cluster.expectReference(r.with(want.more))
			if got.Text != want.text || got.Finish != want.finish || got.CompletionTokens != 1 || len(got.LogProbs) != 1 {
				t.Errorf("with %v: got %+v", want.more, got)
			}
			want.cluster.expectClean()
		}
	}
}

// F3: the first token's log-probabilities are as complete as the rest.
func TestF3_LogProbabilitiesCrossTheHandOver(t *testing.T) {
	c := layout{}.start(t)
	five := request{"max_tokens": 5, "seed": 1, "ignore_eos": true}
	c.expectReference(five.with(request{"prompt": "Hello there", "logprobs": 3}))
	got := c.expectReference(five.with(chat("Hello there")).with(request{"logprobs": true, "top_logprobs": 3}))
	complete := func(entry string) bool {
		return gjson.Get(entry, "logprob").Num < 0 && gjson.Get(entry, "top_logprobs.#").Int() == 3
	}
	if len(got.LogProbs) != 5 || slices.ContainsFunc(got.LogProbs, func(entry string) bool { return !complete(entry) }) {
		t.Errorf("got %v", got.LogProbs)
	}
	expectHandedOver(c.generation)
}

// F5: KV that was merely transferred is not a cache hit, and a hit on the context worker is.
func TestF5_OnlyTheContextWorkersCacheCounts(t *testing.T) {
	c := layout{}.start(t)
	for form := range 2 {
		r := randomPrompt(form, 1000).with(request{"max_tokens": 3})
		c.generation.mustAsk(r)
		if first, again := c.router.mustAsk(r.forms()[form]), c.router.mustAsk(r.forms()[form]); first.cachedTokens != 0 || again.cachedTokens != 999 {
			t.Errorf("%d and then %d tokens cached, want 0 and 999", first.cachedTokens, again.cachedTokens)
		}
		if unseen := c.router.mustAsk(r.with(randomPrompt(10+form, 1000)).forms()[form]); unseen.cachedTokens != 0 {
			t.Errorf("%d tokens of a new prompt were cached", unseen.cachedTokens)
		}
	}
	expectHandedOver(c.generation)
}

// F8: seed 7 gives the same tokens alone, amid 16 other requests, and through a different pair.
func TestF8_ASeedGivesOneAnswer(t *testing.T) {
	c := layout{}.start(t)
	r := chat("Tell me a story").with(request{"seed": 7, "temperature": 1, "max_tokens": 60, "ignore_eos": true, "logprobs": true})
	want := c.expectReference(r).outcome
	if other := c.router.mustAsk(r.with(request{"seed": 8})); other.Text == want.Text {
		t.Error("another seed gave the same text")
	}

	var clients sync.WaitGroup
	for i := range 16 {
		neighbour := randomPrompt(i, 10+20*i).with(request{"max_tokens": 200})
		alone := c.reference.mustAsk(neighbour).outcome
		clients.Go(func() { c.router.expect(neighbour, alone) })
		clients.Go(func() { c.router.expect(r.forms()[i%2], want) })
	}
	clients.Wait()

	model := testmodel.Dir(t, "llama")
	context := startWorker(t, model, "max_num_tokens: 3\nkv_cache_config: {tokens_per_block: 4}", "--threads", "1")
	generation := startWorker(t, model, "kv_cache_config: {tokens_per_block: 128}", "--threads", "3")
	both := startRouter(t, []string{c.context.address(), context.address()}, []string{generation.address(), c.generation.address()})
	for _, form := range slices.Concat(r.forms(), r.forms()[:1], r.forms()) {
		both.expect(form, want)
	}
	expectHandedOver(generation)
	expectHandedOver(c.generation)
}

// G1: a stop string spans three tokens from the first on; or the output only begins like one.
func TestG1_AStopStringSpansTheHandOver(t *testing.T) {
	model, r, _ := scriptedModel(t, chat("Hello"), "abcde")
	c := layout{model: model}.start(t)
	for _, want := range []struct {
		stop         string
		maxTokens    int
		text, finish string
	}{
		{"abc", 5, "", "stop"},
		{"bcd", 5, "a", "stop"},
		{"abx", 5, "abcde", "length"},
		{"abc", 2, "ab", "length"},
		{"abc", 1, "a", "length"},
	} {
		got := c.expectReference(r.with(request{"stop": []string{want.stop}, "max_tokens": want.maxTokens}))
		if got.Text != want.text || got.Finish != want.finish {
			t.Errorf("got %+v, want %+v", got, want)
		}
	}
	expectHandedOver(c.generation)
	c.expectClean()
}

// G2: a character begins in the context worker's token and ends in the generation worker's.
func TestG2_ACharacterSpansTheHandOver(t *testing.T) {
	for _, character := range []string{"€", "😀"} {
		model, r, ids := scriptedModel(t, request{"prompt": "Hello"}, character+"!")
		c := layout{model: model}.start(t)
		got := c.expectReference(r.with(request{"max_tokens": len(ids)}))
		if got.Text != character+"!" || !slices.Contains(got.deltas, character) {
			t.Errorf("got %q", got.deltas)
		}
		expectHandedOver(c.generation)
	}
}

// G5: the template writes the begin-of-sequence token, and the tokenizer would add one too.
func TestG5_AChatPromptHasOneBeginToken(t *testing.T) {
	const begin = 0
	c := layout{}.start(t)
	for _, r := range []request{chat("Hello"), {"prompt": "Hello"}} {
		ids := promptIDs(c.context, r)
		if ids[0] != begin || slices.Contains(ids[1:], begin) {
			t.Errorf("the prompt is %v", ids)
		}
		if got := c.expectReference(r.with(request{"seed": 1, "max_tokens": 4})); got.PromptTokens != int64(len(ids)) {
			t.Errorf("%d prompt tokens, want %d", got.PromptTokens, len(ids))
		}
	}
	// A hand-over succeeds only if both workers have the same ids.
	expectHandedOver(c.generation)
}

func TestTheGenerationWorkerNeverRendersTheTemplate(t *testing.T) {
	c := layout{generation: `chat_template: "something else {{ messages[0].content }}"`}.start(t)
	c.expectReference(chat("Hello").with(request{"seed": 1, "max_tokens": 8, "logprobs": true}))
	expectHandedOver(c.generation)
}

func TestBadRequestsAreRefusedWhileOthersGoOn(t *testing.T) {
	c := layout{}.start(t)
	good := randomPrompt(1, 30).with(request{"max_tokens": 1500})
	want := c.reference.mustAsk(good).outcome
	var clients sync.WaitGroup
	defer clients.Wait()
	clients.Go(func() { c.router.expect(good.streamed(), want) })
	for message, r := range map[string]request{
		"temperature":   {"prompt": "x", "temperature": -1},
		"max_token":     {"prompt": "x", "max_token": 5},
		"from 0 to 383": {"prompt": []int{384}},
		"limit is 2047": chat(strings.Repeat("\x01", 3000)),
		"role":          {"messages": []request{{"content": "x"}}},
	} {
		c.router.expectRefusal(r, message)
	}
}
