package worker

import (
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/device"
	"baton/internal/testmodel"
)

var sampled = fields{"seed": 7, "max_tokens": 12, "ignore_eos": true}

func greedy(t *testing.T) (fields, testmodel.Recording) {
	reference := testmodel.Reference(t, "llama")
	return fields{"prompt": reference.Prompt, "temperature": 0, "max_tokens": 8, "ignore_eos": true}, reference
}

func TestTokensAndLogProbsMatchTransformers(t *testing.T) {
	w := startLlama(t)
	request, reference := greedy(t)
	got := w.ask(request.with(fields{"detokenize": false, "logprobs": 3}))
	first, _, _ := strings.Cut(got.LogProbs, "\n")
	got.LogProbs = ""
	expect(t, "outcome", got, outcome{
		TokenIDs: strings.Trim(fmt.Sprint(reference.Greedy[:8]), "[]") + " ", Finish: "length",
		PromptTokens: int64(len(reference.Prompt)), CompletionTokens: 8,
	})
	_, tolerance := reference.BFloat16Distance()
	want := reference.Prefixes[len(reference.Prefixes)-1].Logprobs
	alternatives := gjson.Get(first, "2.@values").Array()
	expect(t, "alternatives", len(alternatives), 3)
	for i, alternative := range alternatives {
		if math.Abs(alternative.Num-want[i]) > tolerance {
			t.Errorf("alternative %d has %v, want %v", i, alternative.Num, want[i])
		}
	}
}

func TestSamplingFieldsReachTheSampler(t *testing.T) {
	w := startLlama(t)
	request := sampled.with(fields{"prompt": "Hello", "detokenize": false})
	likeliest, drawn := w.ask(request.with(fields{"temperature": 0})), w.ask(request)
	expect(t, "top_k 1", w.ask(request.with(fields{"top_k": 1})), likeliest)
	expect(t, "a tiny top_p", w.ask(request.with(fields{"top_p": 1e-6})), likeliest)
	if drawn == likeliest || drawn == w.ask(request.with(fields{"seed": uint64(1<<63 + 7)})) {
		t.Error("the temperature or the seed's top bit has no effect")
	}
	unseeded := request.with(fields{"seed": nil})
	if first, second := w.outcomeOf(w.open(unseeded, "")), w.outcomeOf(w.open(unseeded, "")); first == second {
		t.Error("two requests without a seed got the same one")
	}
	expect(t, "the two limits on alternatives", api.MaxAlternatives, device.MaxAlternatives)
}

func TestEntryGivesSeedIDAndTime(t *testing.T) {
	w := startLlama(t)
	entry := api.NewEntry(api.Chat)
	entry.Seed, entry.Time = 7, time.Unix(1234, 0)
	request := chatting("Hi").with(sampled)
	expect(t, "outcome", w.outcomeOf(w.open(request.with(fields{"seed": nil}), entry.Header())), w.ask(request))
	expect(t, "head", gjson.Get(w.read(w.open(request, entry.Header())), "[id,object,created,model]").Raw, `["`+entry.ID+`","chat.completion",1234,"llama"]`)
}

func TestStopStrings(t *testing.T) {
	w := startLlama(t)
	request := chatting("Hi").with(sampled)
	full := w.ask(request)
	characters := []rune(full.Text)
	stop := string(characters[3:8])
	before, _, _ := strings.Cut(full.Text, stop)

	stopped := w.ask(request.with(fields{"stop": stop}))
	expect(t, "stopped", [3]string{stopped.Text, stopped.Finish, stopped.StopReason}, [3]string{before, "stop", stop})
	expect(t, "fewer tokens", stopped.CompletionTokens < full.CompletionTokens, true)
	expect(t, "included", w.ask(request.with(fields{"stop": stop, "include_stop_str_in_output": true})).Text, before+stop)
	expect(t, "withheld to the end", w.ask(request.with(fields{"stop": full.Text + "never"})), full)
	w.awaitClean()
}

func TestEndTokens(t *testing.T) {
	request := sampled.with(fields{"prompt": "Hi"})
	probe := startLlama(t).ask(request.with(fields{"max_tokens": 1, "detokenize": false}))
	first := gjson.Parse(probe.TokenIDs).Int()
	cfg := configure(t, "llama")
	cfg.Model = testmodel.Copy(t, "llama")
	writeFile(t, cfg.Model, "generation_config.json", fmt.Sprintf(`{"eos_token_id":[1,%d]}`, first))
	w := startWorker(t, cfg)

	want := outcome{Finish: "stop", PromptTokens: probe.PromptTokens, CompletionTokens: 1}
	expect(t, "the model's end token", w.ask(request.with(fields{"ignore_eos": false})), want)
	want.StopReason = fmt.Sprint(first)
	stopping := request.with(fields{"stop_token_ids": []int64{first}})
	expect(t, "the request's", w.ask(stopping), want)
	want.Text = w.ask(request.with(fields{"max_tokens": 1})).Text
	expect(t, "included", w.ask(stopping.with(fields{"include_stop_str_in_output": true})), want)
}

func TestTheTokenizersEndTokenEndsAnAnswer(t *testing.T) {
	cfg := configure(t, "llama")
	cfg.Model = testmodel.Copy(t, "llama")
	writeFile(t, cfg.Model, "generation_config.json", `{"eos_token_id":5}`)
	got := startWorker(t, cfg).ask(sampled.with(fields{"prompt": "Hi", "ignore_eos": false, "logit_bias": fields{"1": 100}}))
	expect(t, "the end", fmt.Sprint(got.Finish, " after ", got.CompletionTokens), "stop after 1")
}

// The template writes the begin-of-sequence token, and the tokenizer would add one too.
func TestG5_OneBeginToken(t *testing.T) {
	w := startLlama(t)
	for i, c := range []struct {
		request fields
		want    int
	}{
		{chatting("Hi"), 1},
		{chatting("Hi").with(fields{"add_special_tokens": true}), 2},
		{fields{"prompt": "Hi"}, 1},
		{fields{"prompt": "Hi", "add_special_tokens": false}, 0},
	} {
		ids := gjson.Get(w.read(w.open(c.request.with(contextOnly), "")), "prompt_token_ids.#(==0)#")
		expect(t, fmt.Sprint("begin tokens in case ", i), len(ids.Array()), c.want)
	}
}

func TestTemplateSeesArgumentsAndEntryTime(t *testing.T) {
	cfg := configure(t, "llama")
	cfg.ChatTemplate = `{{ messages[0].content }} {{ mood }} {{ add_generation_prompt }} {{ strftime_now('%Y') }}`
	w := startWorker(t, cfg)
	promptOf := func(f fields) string {
		entry := api.NewEntry(api.Chat)
		entry.Time = time.Unix(0, 0)
		return gjson.Get(w.read(w.open(f.with(contextOnly), entry.Header())), "prompt_token_ids").Raw
	}
	expect(t, "prompt", promptOf(chatting("Hi").with(fields{"chat_template_kwargs": fields{"mood": "calm"}, "add_generation_prompt": false})),
		promptOf(fields{"prompt": "Hi calm False 1970", "add_special_tokens": false}))
}

func TestChatStreamHasRoleThenAChunkForEachToken(t *testing.T) {
	w := startLlama(t)
	body := w.read(w.open(chatting("Hi").with(sampled).with(fields{
		"max_tokens": 2, "stream": true, "stream_options": fields{"continuous_usage_stats": true},
	}), ""))
	var got []string
	for event := range strings.SplitSeq(strings.TrimSuffix(body, "\n\ndata: [DONE]\n\n"), "\n\n") {
		got = append(got, gjson.Get(strings.TrimPrefix(event, "data: "), "[choices.0.delta.role,choices.0.finish_reason,usage.completion_tokens]").Raw)
	}
	expect(t, "chunks", strings.Join(got, " "), `["assistant",null,0] [null,1] ["length",2] [2]`)
}

func TestRefusals(t *testing.T) {
	cfg := configure(t, "llama")
	cfg.MaxSeqLen = 64
	w := startWorker(t, cfg)
	for _, form := range []fields{{}, streaming} {
		for param, tooLong := range map[string]fields{"prompt": {"prompt": make([]int, 64)}, "messages": chatting(strings.Repeat("a b ", 64))} {
			expect(t, "code", w.expectRefusal(tooLong.with(form), param, "limit is 63").Get("code").Str, api.CodeContextLength)
		}
		w.expectRefusal(form.with(fields{"prompt": strings.Repeat("a ", longText)}), "prompt", "at least")
		w.expectRefusal(form.with(fields{"prompt": []int{384}}), "prompt", "from 0 to 383")
		w.expectRefusal(form.with(fields{"prompt": "", "add_special_tokens": false}), "prompt", "empty")
		w.expectRefusal(form.with(fields{"prompt": "a", "stop_token_ids": []int{384}}), "stop_token_ids", "from 0 to 383")
		w.expectRefusal(form.with(fields{"messages": []fields{{"role": 1}}}), "", "messages[0].role")
	}
	clipped := w.ask(sampled.with(fields{"prompt": make([]int, 60)}))
	expect(t, "tokens up to max_seq_len", clipped.CompletionTokens, 4)
}
