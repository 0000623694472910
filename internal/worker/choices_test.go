package worker

import (
	"cmp"
	"fmt"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/engine"
)

const promptTokens = `trtllm_prompt_tokens_total{engine_type="baton",model_name="llama"}`

// Three choices of a prompt, then two of each of two prompts: each is indexed, and continues its own prompt.
func TestF7_ChoicesAndPromptLists(t *testing.T) {
	w := startLlama(t)
	request := sampled.with(fields{"prompt": "Hi", "logprobs": 1})
	one, three := w.ask(request), w.askAll(request.with(fields{"n": 3}))
	expect(t, "the first of three", three[0].bare(), one.bare())
	expect(t, "usage", [2]int64{three[0].PromptTokens, three[0].CompletionTokens}, [2]int64{one.PromptTokens, 36})
	expect(t, "they differ", len(three) == 3 && three[1] != one.bare() && three[1] != three[2], true)

	longer := w.askAll(request.with(fields{"prompt": "Hello there", "n": 2}))
	want := []outcome{one, three[1], longer[0].bare(), longer[1]}
	want[0].PromptTokens, want[0].CompletionTokens = one.PromptTokens+longer[0].PromptTokens, 48
	expectAll(t, "a list", w.askAll(request.with(fields{"prompt": []string{"Hi", "Hello there"}, "n": 2})), want)
	expect(t, "the most choices", len(w.askAll(chatting("Hi").with(fields{"seed": 1, "n": api.MaxChoices, "max_tokens": 2}))), engine.MaxChoices)
	w.awaitClean()
}

func TestAStopStringEndsOnlyItsChoice(t *testing.T) {
	w := startLlama(t)
	request := sampled.with(fields{"prompt": "Hi", "n": 2})
	full := w.askAll(request)
	stop := string([]rune(full[1].Text)[2:7])
	got := w.askAll(request.with(fields{"stop": stop}))
	expect(t, "the other", got[0].bare(), full[0].bare())
	expect(t, "the stopped one", got[1], outcome{Text: string([]rune(full[1].Text)[:2]), Finish: "stop", StopReason: stop})
	w.awaitClean()
}

func TestBestOfReturnsTheLikeliest(t *testing.T) {
	first, second := startLlama(t), startLlama(t)
	request := sampled.with(fields{"prompt": "Hi", "detokenize": false})
	drawn := first.whole(request.with(fields{"n": 5, "logprobs": 0})).Get("choices").Array()
	total := func(choice gjson.Result) (sum float64) {
		for _, logProb := range choice.Get("logprobs.token_logprobs").Array() {
			sum += logProb.Num
		}
		return sum
	}
	slices.SortFunc(drawn, func(a, b gjson.Result) int { return cmp.Compare(total(b), total(a)) })
	want := fmt.Sprintf("[[[0,%s,null],[1,%s,null]],24]", drawn[0].Get("token_ids").Raw, drawn[1].Get("token_ids").Raw)

	request = request.with(fields{"n": 2, "best_of": 5})
	const path = "[choices.#.[index,token_ids,logprobs],usage.completion_tokens]"
	expect(t, "aggregated", first.whole(request).Get(path).Raw, want)
	expect(t, "handed over", second.whole(handOn(request, first.whole(request.with(contextOnly)).Raw)).Get(path).Raw, want)
	expect(t, "recomputed", second.metric(recomputed), "0")
}

func TestABadListCostsNoPrefill(t *testing.T) {
	w := startLlama(t)
	list := func(last any) fields {
		return fields{"prompt": []any{"Hi", make([]int, 40), last}, "add_special_tokens": false}
	}
	w.expectRefusal(list([]int{384}), "prompt[2]", "from 0 to 383")
	w.expectRefusal(list(make([]int, 2048)), "prompt[2]", "limit is 2047")
	w.expectRefusal(list(""), "prompt[2]", "empty")
	w.expectRefusal(list("a").with(fields{"logit_bias": fields{"384": 1}}), "logit_bias", "from 0 to 383")
	w.expectRefusal(fields{"prompt": make([]int, 2000), "n": 128, "echo": true, "logprobs": 20}, "echo", "limit is 4194304")
	w.expectRefusal(fields{"prompt": make([]int, 140_000), "n": 128}, "prompt", "limit of 16777216")
	expect(t, "prompt tokens read", w.metric(promptTokens), "0")
}

// Scoring a prompt that ends in generated tokens must give the bits with which they were generated.
func TestEchoScoresThePrompt(t *testing.T) {
	w := startLlama(t)
	prompt := []int64{0, 70, 71}
	request := sampled.with(fields{"prompt": prompt, "logprobs": 2, "echo": true})
	for _, id := range w.whole(request.with(fields{"echo": false, "detokenize": false})).Get("choices.0.token_ids").Array() {
		prompt = append(prompt, id.Int())
	}
	generated := w.ask(request)
	scored := w.ask(request.with(fields{"prompt": prompt, "max_tokens": 0}))
	expect(t, "scored", scored, outcome{Text: generated.Text, LogProbs: generated.LogProbs, Finish: "length", PromptTokens: 15})
	expect(t, "entries", strings.Count(scored.LogProbs, "\n"), 15)
	expect(t, "the first", strings.SplitN(scored.LogProbs, "\n", 2)[0], `["<s>",null,null,0]`)
	expect(t, "ids", w.whole(request.with(fields{"max_tokens": 0, "detokenize": false})).Get("choices.0.token_ids").Raw, "[0,70,71]")
}

func TestEchoRepeatsTheText(t *testing.T) {
	w := startLlama(t)
	const prompt = "Grüß dich"
	request := sampled.with(fields{"prompt": prompt})
	expect(t, "completion", w.ask(request.with(fields{"echo": true})).Text, prompt+w.ask(request).Text)
	offsets := w.whole(request.with(fields{"echo": true, "logprobs": 0, "max_tokens": 1})).Get("choices.0.logprobs.text_offset").Array()
	expect(t, "the answer's offset", offsets[len(offsets)-1].Int(), int64(utf8.RuneCountInString(prompt)))

	asked := chatting("Hi").with(sampled)
	expect(t, "another role", w.ask(asked.with(fields{"echo": true})), w.ask(asked))
	continued := asked.with(fields{"add_generation_prompt": false})
	expect(t, "the same role", w.ask(continued.with(fields{"echo": true})).Text, "Hi"+w.ask(continued).Text)
}

func TestStreamIntervalGroupsTokens(t *testing.T) {
	cfg := configure(t, "llama")
	cfg.StreamInterval = 5
	w := startWorker(t, cfg)
	request := sampled.with(fields{"prompt": "Hi", "detokenize": false, "logprobs": 1})
	w.ask(request)
	var got []string
	for _, chunk := range w.chunksOf(w.open(request.with(fields{"stream": true, "stream_options": fields{"continuous_usage_stats": true}}), "")) {
		got = append(got, chunk.Get("[choices.0.token_ids.#,usage.completion_tokens,choices.0.avg_decoded_tokens_per_iter]").Raw)
	}
	expect(t, "chunks", strings.Join(got, " "), "[1,1] [4,5] [5,10] [2,12,1] [12]")
}
