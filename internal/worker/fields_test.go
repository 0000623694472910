package worker

import (
	"encoding/json/jsontext"
	"fmt"
	"net/http"
	"slices"
	"strings"
	"testing"

	"baton/internal/api"
	"baton/internal/config"
)

func TestCutsAndBias(t *testing.T) {
	w := startLlama(t)
	request := sampled.with(fields{"prompt": "Hello", "detokenize": false})
	expect(t, "min_p 1", w.ask(request.with(fields{"min_p": 1})), w.ask(request.with(fields{"temperature": 0})))
	expect(t, "top_p_min", w.ask(request.with(fields{"top_p": 1e-6, "top_p_min": 0.9})), w.ask(request.with(fields{"top_p": 0.9})))

	forced := request.with(fields{"max_tokens": 3, "logit_bias": fields{"70": 100, "71": 50}})
	expect(t, "logit_bias", w.ask(forced).TokenIDs, "70 70 70 ")
	forced["repetition_penalty"] = 3
	expect(t, "repetition_penalty", w.ask(forced.with(fields{"max_tokens": 2})).TokenIDs, "70 71 ")
	expect(t, "which counts the prompt", w.ask(forced.with(fields{"max_tokens": 1, "prompt": []int{70}, "prompt_ignore_length": 1})).TokenIDs, "71 ")
}

// The reported log-probabilities are from before the penalties, so they predict each greedy pick.
func TestPresenceAndFrequencyPenalties(t *testing.T) {
	cfg := configure(t, "llama")
	cfg.SkipTokenizerInit = true // so that tokens are named by id
	w := startWorker(t, cfg)
	request := fields{"prompt": make([]int, 384), "temperature": 0, "max_tokens": 24, "ignore_eos": true, "logprobs": 20}
	var prompt []string
	for id := range 384 {
		request["prompt"].([]int)[id], prompt = id/2, append(prompt, fmt.Sprint("token_id:", id/2))
	}
	answers := map[string]bool{}
	for _, c := range []struct {
		presence, frequency float64
		ignored             int
	}{{0, 0, 0}, {0.3, 0, 0}, {0, 0.3, 0}, {2, 0, 9999}, {0.2, 0.3, 200}} {
		logProbs := w.whole(request.with(fields{"presence_penalty": c.presence, "frequency_penalty": c.frequency, "prompt_ignore_length": c.ignored})).Get("choices.0.logprobs")
		counts := map[string]float64{}
		for _, token := range prompt[min(c.ignored, len(prompt)):] {
			counts[token]++
		}
		for i, token := range logProbs.Get("tokens").Array() {
			top := logProbs.Get(fmt.Sprint("top_logprobs.", i)).Map()
			score := func(name string) float64 {
				return top[name].Num - c.presence*min(counts[name], 1) - c.frequency*counts[name]
			}
			for other := range top {
				if score(other) > score(token.Str)+1e-5 {
					t.Fatalf("%+v: token %d is %s, but %s scores higher", c, i, token.Str, other)
				}
			}
			counts[token.Str]++
		}
		answers[logProbs.Get("tokens").Raw] = true
	}
	expect(t, "different answers", len(answers), 5)
}

func TestMinTokens(t *testing.T) {
	w := startLlama(t)
	request := fields{"prompt": "Hi", "seed": 7, "max_tokens": 9, "min_tokens": 3}
	ended := w.ask(request.with(fields{"logit_bias": fields{"1": 100, "70": 50}, "detokenize": false}))
	expect(t, "an end token", [2]string{ended.TokenIDs, ended.Finish}, [2]string{"70 70 70 1 ", "stop"})

	request["logit_bias"] = fields{"70": 100}
	letter := w.ask(request.with(fields{"max_tokens": 1, "min_tokens": 0})).Text
	stopped := w.ask(request.with(fields{"stop": letter}))
	expect(t, "a stop string", [2]string{stopped.Text, stopped.StopReason}, [2]string{strings.Repeat(letter, 3), letter})

	everyToken := make([]int, 384)
	for id := range everyToken {
		everyToken[id] = id
	}
	expect(t, "nothing left to draw", w.ask(request.with(fields{"stop_token_ids": everyToken})).Finish, "stop")
}

func TestTruncationKeepsTheEnd(t *testing.T) {
	w := startLlama(t)
	request := fields{"prompt": "Hello there, you", "add_special_tokens": false}
	ids := strings.Split(strings.Trim(w.promptOf(request), "[]"), ",")
	last := func(n int) string { return strings.Join(ids[len(ids)-n:], ",") }
	request["truncate_prompt_tokens"] = 3
	expect(t, "text", w.promptOf(request), "["+last(3)+"]")
	expect(t, "with a begin token", w.promptOf(request.with(fields{"add_special_tokens": true})), "[0,"+last(2)+"]")
	expect(t, "ids", w.promptOf(request.with(fields{"prompt": []int{4, 5, 6, 7}})), "[5,6,7]")
	expect(t, "a short prompt", w.promptOf(request.with(fields{"prompt": []int{4}})), "[4]")
	expect(t, "one that was far too long", w.promptOf(request.with(fields{"prompt": strings.Repeat("a ", longText/2) + "Hello there, you"})), "["+last(3)+"]")
}

func TestCacheSaltKeepsTenantsApart(t *testing.T) {
	w := startLlama(t)
	var cached []int64
	for _, salt := range []any{"a", "a", "b", nil} {
		cached = append(cached, w.whole(fields{"prompt": make([]int, 40), "max_tokens": 1, "cache_salt": salt}).Get("usage.prompt_tokens_details.cached_tokens").Int())
	}
	expectAll(t, "cached tokens", cached, []int64{0, 39, 0, 0})
}

// A tool's properties are in no sorted order, and the template must see them as they were sent.
func TestG6_ToolsKeepTheirKeyOrder(t *testing.T) {
	cfg := configure(t, "llama")
	cfg.ChatTemplate = `{{ tools | tojson }}{{ documents | tojson }}{% for m in messages %}{{ m.content }}` +
		`{% for c in m.tool_calls or [] %}{{ c.function.arguments | tojson }}{% endfor %}{% endfor %}`
	w := startWorker(t, cfg)
	const (
		tools     = `[{"type": "function", "function": {"name": "pay", "parameters": {"properties": {"zone": {}, "amount": {}, "memo": {}}}}}]`
		documents = `[{"title": "T", "text": "X"}]`
		arguments = `{"zone": 1.0, "amount": 1}`
	)
	request := fields{"tools": jsontext.Value(tools), "documents": jsontext.Value(documents), "tool_choice": "auto", "messages": []fields{
		{"role": "user", "content": []fields{{"type": "text", "text": "a"}, {"type": "text", "text": "b"}}},
		{"role": "assistant", "tool_calls": []fields{{"function": fields{"name": "pay", "arguments": arguments}}}},
		{"role": "tool", "content": "paid"},
	}}
	want := w.promptOf(fields{"prompt": tools + documents + "a\nb" + arguments + "paid", "add_special_tokens": false})
	for range 20 {
		expect(t, "prompt", w.promptOf(request), want)
	}
}

func TestOwnTemplateNeedsLeave(t *testing.T) {
	request := chatting("Hi").with(fields{"chat_template": "{{ bos_token }}Say {{ messages[0].content }}"})
	startLlama(t).expectRefusal(request.with(contextOnly), "chat_template", "--allow_request_chat_template")

	cfg := configure(t, "llama")
	cfg.AllowRequestChatTemplate = true
	w := startWorker(t, cfg)
	w.expectRefusal(request.with(fields{"chat_template": "{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}"}), "", "chat_template recursed")
	expect(t, "prompt", w.promptOf(request), w.promptOf(fields{"prompt": "Say Hi"}))
}

// The one place in the batch is taken, so two requests queue, and the later one has the higher priority.
func TestPriority(t *testing.T) {
	request := fields{"prompt": "Hi", "ignore_eos": true, "stream": true}
	startLlama(t).expectRefusal(request.with(fields{"priority": 1}), "priority", "waiting_queue_policy")

	w, blocker := startEndless(t, func(cfg *config.Worker) { cfg.MaxBatchSize, cfg.Scheduler.WaitingQueuePolicy = 1, config.QueuePriority })
	type began struct {
		priority float64
		response *http.Response
	}
	begun := make(chan began)
	for i, priority := range []float64{0.4, 0.6} {
		go func() { begun <- began{priority, w.open(request.with(fields{"priority": priority}), "")} }()
		w.awaitMetric(`trtllm_num_requests_waiting{engine_type="baton",model_name="endless"}`, fmt.Sprint(i+1))
	}
	for _, want := range []float64{0.6, 0.4} {
		expect(t, "close", blocker.Body.Close(), nil)
		next := <-begun
		expect(t, "next", next.priority, want)
		blocker = next.response
	}
}

func TestPackedPromptIDs(t *testing.T) {
	w := startLlama(t)
	request := chatting("Hi").with(sampled)
	answer := w.whole(request.with(fields{"disaggregated_params": fields{"request_type": "context_only", "return_prompt_token_ids_b64": true}}))
	packed := answer.Get("prompt_token_ids_b64").Str
	ids, err := api.UnpackIDs(packed)
	expect(t, "error", err, nil)
	expect(t, "ids", strings.ReplaceAll(fmt.Sprint(ids), " ", ",")+answer.Get("prompt_token_ids").Raw, w.promptOf(request))
	expect(t, "outcome", w.ask(chatting("Bye").with(sampled).with(fields{"prompt_token_ids_b64": packed})), w.ask(request))
	w.expectRefusal(request.with(fields{"prompt_token_ids_b64": api.PackIDs([]int32{-1})}), "prompt_token_ids_b64", "from 0 to 383")
}

// TensorRT-LLM's router refuses an answer that has a field which it does not know.
func TestAnswersHaveOnlyTheReferencesFields(t *testing.T) {
	w := startLlama(t)
	const choice = "index logprobs finish_reason stop_reason avg_decoded_tokens_per_iter disaggregated_params "
	for own, request := range map[string]fields{"text token_ids": {"prompt": "Hi", "logprobs": 1, "detokenize": false}, "message": chatting("Hi").with(fields{"logprobs": true})} {
		answer := w.whole(request.with(sampled).with(contextOnly))
		for path, known := range map[string]string{
			"@this":                          "id object created model choices usage prompt_token_ids",
			"usage":                          "prompt_tokens completion_tokens total_tokens prompt_tokens_details",
			"choices.0":                      choice + own,
			"choices.0.disaggregated_params": "request_type first_gen_tokens first_gen_log_probs ctx_request_id disagg_request_id encoded_opaque_state",
		} {
			var got []string
			for key := range answer.Get(path).ForEach {
				got = append(got, key.Str)
			}
			expectAll(t, path, slices.Sorted(slices.Values(got)), slices.Sorted(strings.FieldsSeq(known)))
		}
	}
}

func TestMessagePackIsRefused(t *testing.T) {
	w := startLlama(t)
	w.header = http.Header{"X-Trtllm-Msgpack": {"1"}}
	response := w.call(http.MethodPost, string(api.Completions), "\x80", "")
	expect(t, "refusal", response.StatusCode == http.StatusUnsupportedMediaType && strings.Contains(w.read(response), "MessagePack"), true)
}
