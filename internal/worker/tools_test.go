package worker

import (
	"encoding/json/jsontext"
	"fmt"
	"io"
	"net/http"
	"strings"
	"testing"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/telemetry"
)

const (
	thinkingTemplate = `{# <tool_call> #}{% for m in messages %}{{ m.content }}{% endfor %}{{ opening }}{{ '<think>' if false }}`
	harmonyTemplate  = `{# <|channel|> <|message|> #}`
)

var withTools = fields{"tools": jsontext.Value(`[{"type": "function", "function": {"name": "now"}}, {"type": "function", "function": {"name": "pay",
	"parameters": {"type": "object", "properties": {"zone": {"enum": ["süd", "nord"]}, "rush": {"type": "boolean"}}, "required": ["zone"]}}}]`)}

// said is a chat's answer, with its calls as name{arguments}.
type said struct {
	Reasoning, Content, Calls, Finish string
	ReasoningTokens                   int64
}

// hear joins the first choice of a stream or of a whole answer, and returns the ids of its calls too.
func (w running) hear(response *http.Response) (s said, ids []string) {
	w.t.Helper()
	for _, chunk := range w.chunksOf(response) {
		part := chunk.Get("choices.0.[message,delta].0")
		s.Reasoning, s.Content = s.Reasoning+part.Get("reasoning_content").Str, s.Content+part.Get("content").Str
		s.Finish += chunk.Get("choices.0.finish_reason").Str
		s.ReasoningTokens += chunk.Get("usage.completion_tokens_details.reasoning_tokens").Int()
		for _, call := range part.Get("tool_calls").Array() {
			s.Calls += call.Get("function.name").Str + call.Get("function.arguments").Str
			if id := call.Get("id").Str; id != "" {
				ids = append(ids, id)
				expect(w.t, "type", call.Get("type").Str, "function")
			}
			if chunk.Get("choices.0.delta").Exists() {
				expect(w.t, "index", call.Get("index").Raw, fmt.Sprint(len(ids)-1))
			}
		}
	}
	return s, ids
}

// pair is two workers of one model.
type pair struct{ first, second running }

func startPair(t *testing.T, cfg config.Worker) pair {
	p := pair{startWorker(t, cfg), startWorker(t, cfg)}
	t.Cleanup(func() {
		p.first.stop()
		p.second.stop()
	})
	return p
}

// everyWay serves a request whole and streamed, by one worker and across a hand-over, and resumed on
// the second worker after each stride of its events. It wants one answer, call ids included.
func (p pair) everyWay(request fields, stride int) said {
	t := p.first.t
	t.Helper()
	start := newRelay(request)
	entry := start.entry
	entry.Resumable = false
	want, wantIDs := p.first.hear(p.first.open(request, entry.Header()))
	same := func(how string, response *http.Response) {
		t.Helper()
		got, ids := p.first.hear(response)
		expect(t, how, got, want)
		expectAll(t, how+", ids", ids, wantIDs)
	}
	for _, form := range []fields{{}, streaming} {
		entry.Ticket = api.NewEntry(api.Chat).Ticket
		answer := p.first.read(p.first.open(request.with(contextOnly), entry.Header()))
		response := p.second.open(handOn(request.with(form), answer), entry.Header())
		expect(t, "hand-over", response.Header.Get(api.HandOverHeader), api.HandOverReceived)
		same("handed over", response)
	}
	expect(t, "bytes arrived", p.second.metric(receivedBytes) != "0", true)
	expect(t, "recomputed", p.second.metric(recomputed), "0")

	whole := start.fork()
	whole.pass(t, whole.open(p.first), toTheEnd)
	same("streamed", &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(whole.client))})
	stream := p.first.read(start.fork().open(p.first))
	for events := 1; events <= whole.progress.Events; events += stride {
		cut := start.fork()
		cut.pass(t, &http.Response{StatusCode: http.StatusOK, Body: io.NopCloser(strings.NewReader(stream))}, events)
		cut.pass(t, cut.open(p.second), toTheEnd)
		expect(t, fmt.Sprintf("cut after %d events", events), cut.client, whole.client)
	}
	return want
}

// A reasoning model's first token, which the context worker draws, is reasoning; or it opens or closes the reasoning.
func TestF4_TheFirstTokenOfReasoningCrossesTheHandOver(t *testing.T) {
	const opens, goesOn, closes = "<think>\x02\x03</think>\n\nYes", "\x02\x03</think>Yes", "</think>Yes"
	model := script(t, thinkingTemplate, 0, opens, goesOn, closes)
	p, opened := startPair(t, model.cfg), fields{"chat_template_kwargs": fields{"opening": "<think>\n"}}
	expect(t, "opens", p.everyWay(model.asking(opens), 1), said{"\x02\x03", "Yes", "", "stop", 4})
	expect(t, "goes on", p.everyWay(model.asking(goesOn).with(opened), 1), said{"\x02\x03", "Yes", "", "stop", 3})
	expect(t, "closes", p.everyWay(model.asking(closes).with(opened), 1), said{"", "Yes", "", "stop", 1})
	expect(t, "cut", p.everyWay(model.asking(opens).with(fields{"max_tokens": 2}), 1), said{"\x02", "", "", "length", 2})

	// TensorRT-LLM's router has no field for the count.
	answer := p.first.read(p.first.open(model.asking(opens).with(contextOnly), ""))
	answer += p.second.read(p.second.open(handOn(model.asking(opens), answer), ""))
	expect(t, "a count for a foreign router", strings.Contains(answer, "reasoning_tokens"), false)
}

const (
	payCall = "<tool_call>\n" + `{"name": "pay", "arguments": {"zone": "süd"}}` + "\n</tool_call>"
	nowCall = "<tool_call>\n" + `{"name": "now", "arguments": {}}` + "\n</tool_call>"
	paid    = `pay{"zone": "süd"}`
)

func TestCallsAreTheSameHoweverTheyAreServed(t *testing.T) {
	const two, broken = "<think>\x02</think>Wait.\n" + payCall + "\n" + nowCall, `<tool_call>{"name": "pay", "arguments": {]}</tool_call>`
	model := script(t, thinkingTemplate, 0, two, broken, nowCall)
	p := startPair(t, model.cfg)
	asking := model.asking(two).with(withTools)
	expect(t, "parallel", p.everyWay(asking, 3), said{"\x02", "Wait.", paid + "now{}", "tool_calls", 3})
	expect(t, "single", p.everyWay(asking.with(fields{"parallel_tool_calls": false}), 7), said{"\x02", "Wait.", paid, "tool_calls", 3})
	expect(t, "malformed", p.everyWay(model.asking(broken).with(withTools), 7), said{Content: broken, Finish: "stop"})

	hear := func(request fields) said {
		s, _ := p.first.hear(p.first.open(request, ""))
		return s
	}
	asking = model.asking(nowCall).with(withTools)
	whole := p.first.whole(asking.with(fields{"n": 2}))
	expect(t, "content", whole.Get("choices.#.message.content").Raw, "[null,null]")
	expect(t, "ids differ", whole.Get("choices.0.message.tool_calls.0.id").Str != whole.Get("choices.1.message.tool_calls.0.id").Str, true)
	tokens := whole.Get("usage.completion_tokens").Int() / 2
	expect(t, "cut before the end token", hear(asking.with(fields{"max_tokens": tokens - 1})), said{Calls: "now{}", Finish: "length"})
	expect(t, "cut within the call", hear(asking.with(fields{"max_tokens": 3})), said{Content: "<tool_call>\n{", Finish: "length"})
	expect(t, "stopped at its end", hear(asking.with(fields{"stop": "</tool_call>"})), said{Calls: "now{}", Finish: "tool_calls"})
	expect(t, "none", hear(asking.with(fields{"tool_choice": "none"})), said{Content: nowCall, Finish: "stop"})
	expect(t, "no tools", hear(model.asking(nowCall)), said{Content: nowCall, Finish: "stop"})
	p.first.awaitClean()
	p.second.awaitClean()
}

const (
	harmonyThought = "<|channel|>analysis<|message|>\x02<|end|><|start|>assistant"
	harmonyCall    = harmonyThought + `<|channel|>commentary to=functions.pay <|constrain|>json<|message|>{"zone": "süd"}<|call|>`
)

// Harmony's first marker comes from the context worker. One output has commentary with no recipient, and one a malformed header.
func TestG4_HarmonyCrossesTheHandOver(t *testing.T) {
	const (
		preamble  = "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant<|channel|>final<|message|>Yes<|return|>"
		malformed = harmonyThought + "<|channel|><|channel|>final Yes!<|return|>"
	)
	model := script(t, harmonyTemplate, 0, preamble, malformed, harmonyCall)
	model.cfg.ReturnPerfMetrics, model.cfg.PerfMetricsMaxRequests = true, 8
	p, shown := startPair(t, model.cfg), fields{"skip_special_tokens": false}
	expect(t, "preamble", p.everyWay(model.asking(preamble).with(shown), 3), said{Content: "Wait.\nYes", Finish: "stop"})
	expect(t, "malformed", p.everyWay(model.asking(malformed).with(shown), 3), said{"\x02", "Yes!", "", "stop", 3})
	asking := model.asking(harmonyCall).with(withTools)
	expect(t, "call", p.everyWay(asking, 5), said{"\x02", "", paid, "tool_calls", 3})

	// The generation worker is given messages that it could not render, and both halves leave an entry.
	for _, form := range []fields{{}, streaming} {
		p.first.list(telemetry.PerfMetricsPath)
		p.second.list(telemetry.PerfMetricsPath)
		answer := p.first.read(p.first.open(asking.with(contextOnly), ""))
		got, _ := p.second.hear(p.second.open(handOn(asking.with(form), answer).with(fields{"messages": []fields{{"role": "nobody"}}}), ""))
		expect(t, "from the relayed ids", got.Calls, paid)
		expect(t, "entries", p.second.onlyEntry().Get("ctx_request_id").Raw, p.first.onlyEntry().Get("ctx_request_id").Raw)
	}
}

// The history has a call whose arguments are broken JSON, and the template needs them parsed.
func TestH3_BrokenArgumentsInTheHistoryAreA400(t *testing.T) {
	request := withTools.with(fields{"messages": []fields{
		{"role": "user", "content": "Pay"},
		{"role": "assistant", "tool_calls": []fields{{"id": "a", "function": fields{"name": "pay", "arguments": `{"zone": `}}}},
		{"role": "tool", "tool_call_id": "a", "content": "paid"},
	}})
	for _, template := range []string{"", `{{ tools }}{% for m in messages %}{% for c in m.tool_calls or [] %}{{ c.function.arguments | tojson }}{% endfor %}{% endfor %}`} {
		w := startWith(t, func(cfg *config.Worker) { cfg.ChatTemplate = template })
		w.expectRefusal(request, "", "messages[1].tool_calls[0].function.arguments is not usable JSON")
		w.expectRefusal(request.with(contextOnly), "", "messages[1].tool_calls[0]")
		w.awaitClean()
	}
}

func TestWhatCannotBeForcedIsRefused(t *testing.T) {
	required := chatting("Hi").with(withTools).with(fields{"tool_choice": "required"})
	startWith(t, func(cfg *config.Worker) { cfg.ToolParser = "none" }).expectRefusal(required, "tool_choice", "parses none")
	w := startLlama(t)
	taking := func(schema string) fields {
		return required.with(fields{"tools": jsontext.Value(`[{"function": {"name": "f", "parameters": ` + schema + `}}]`)})
	}
	w.expectRefusal(taking(`{"type": "string"}`), "tools[0].function.parameters.type", `"object"`)
	w.expectRefusal(taking(`{"properties": {"a": {"$ref": "https://example.org/a"}}}`), "tools[0].function.parameters.properties.a.$ref", "not in this schema")
	w.expectRefusal(required.with(fields{"response_format": fields{"type": "structural_tag", "format": fields{"type": "any_text"}}}), "tool_choice", "structural_tag")
}

func TestArgumentsHaveOnlyTheListedParameters(t *testing.T) {
	for schema, closed := range map[string]bool{
		`{"properties": {"a": {}}, "required": ["a"]}`: true, `{"properties": {}}`: true, `{}`: false,
		`{"properties": {}, "required": ["a"]}`: false, `{"properties": {}, "additionalProperties": true}`: false, `{"properties": {}, "allOf": []}`: false,
	} {
		got := gjson.ParseBytes(argumentsSchema([]byte(schema)))
		expect(t, schema, got.Get("type").Str == "object" && got.Get("additionalProperties").Type == gjson.False, closed)
	}
}

// A required or named call is enforced by a grammar, which takes the context worker's first token exactly once.
// The model is random, so only the grammar makes calls. The second worker has room for few tokens, and preempts.
func TestF6_AForcedCallIsValidHoweverItIsServed(t *testing.T) {
	cfg := configure(t, "llama")
	p := startPair(t, cfg)
	asking := chatting("Hi").with(withTools).with(fields{"truncate_prompt_tokens": 8, "seed": 3, "max_tokens": 150})
	named := asking.with(fields{"tool_choice": fields{"type": "function", "function": fields{"name": "pay"}}})
	got := p.everyWay(named, 11)
	arguments, isPay := strings.CutPrefix(got.Calls, "pay")
	expect(t, "the call in "+fmt.Sprint(got), isPay && gjson.Valid(arguments) && strings.Contains("süd nord", gjson.Get(arguments, "zone").Str), true)
	expect(t, "the rest", said{Content: got.Content, Finish: got.Finish}, said{Finish: "tool_calls"})
	cut := p.everyWay(named.with(fields{"max_tokens": p.first.whole(named).Get("usage.completion_tokens").Int() - 14}), 23)
	expect(t, "cut short: "+fmt.Sprint(cut), cut.Finish == "length" && strings.HasPrefix(got.Calls, cut.Calls), true)

	required := asking.with(fields{"tool_choice": "required", "parallel_tool_calls": false, "n": 4})
	const calls = "choices.#.[finish_reason,message.tool_calls.#.function]"
	want := p.first.whole(required).Get(calls).Raw
	expect(t, "calls in "+want, strings.Count(want, `["tool_calls",[{"name"`), 4)
	cfg.KVCache.MaxTokens, cfg.KVCache.TokensPerBlock = 160, 8
	cramped := startWorker(t, cfg)
	expect(t, "preempted", cramped.whole(handOn(required, p.first.read(p.first.open(required.with(contextOnly), "")))).Get(calls).Raw, want)
	expect(t, "preemptions", cramped.metric("baton_preemptions_total") != "0", true)
	expect(t, "bytes arrived", cramped.metric(receivedBytes) != "0", true)
	expect(t, "recomputed", cramped.metric(recomputed), "0")
}

// A grammar leaves a model that keeps to it alone: reasoning, text before a call and parallel calls all pass.
func TestGrammarsBeginAfterTheReasoning(t *testing.T) {
	const (
		thought     = "<think>\x02</think>\n\n"
		harmonyJSON = harmonyThought + `<|channel|>final<|message|>{"a": 1}<|return|>`
		harmonyText = "<|channel|>commentary<|message|>Wait.<|end|><|start|>assistant<|channel|>final<|message|>Yes<|return|>"
	)
	required, object := withTools.with(fields{"tool_choice": "required"}), fields{"response_format": fields{"type": "json_object"}}
	strict := fields{"tools": jsontext.Value(strings.Replace(string(withTools["tools"].(jsontext.Value)), `"pay",`, `"pay", "strict": true,`, 1))}
	type example struct {
		answer string
		more   fields
		want   said
	}
	for template, examples := range map[string][]example{
		thinkingTemplate: {
			{thought + payCall + "\n" + nowCall, required, said{"\x02", "", paid + "now{}", "tool_calls", 3}},
			{thought + `{"a": 1}`, object.with(withTools), said{"\x02", `{"a": 1}`, "", "stop", 3}},
			{"\x02</think>{}", object.with(fields{"chat_template_kwargs": fields{"opening": "<think>"}}), said{"\x02", "{}", "", "stop", 2}},
			{nowCall, object.with(withTools), said{Calls: "now{}", Finish: "tool_calls"}},
			{"Wait.\n" + payCall, strict, said{"", "Wait.", paid, "tool_calls", 0}},
			{thought + "No <tool>.", strict, said{"\x02", "No <tool>.", "", "stop", 3}},
		},
		harmonyTemplate: {
			{harmonyCall, required, said{"\x02", "", paid, "tool_calls", 3}},
			{harmonyJSON, object.with(withTools), said{"\x02", `{"a": 1}`, "", "stop", 3}},
			{harmonyText, strict, said{Content: "Wait.\nYes", Finish: "stop"}},
		},
		"{# <|start_header_id|> #}{{ messages[-1].content }}": {
			{`{"name": "pay", "parameters": {"zone": "süd"}}`, strict, said{Calls: paid, Finish: "tool_calls"}},
			{"Yes {}", strict, said{Content: "Yes {}", Finish: "stop"}},
		},
	} {
		var answers []string
		for _, e := range examples {
			answers = append(answers, e.answer)
		}
		model := script(t, template, 0, answers...)
		p := startPair(t, model.cfg)
		for _, e := range examples {
			expect(t, e.answer, p.everyWay(model.asking(e.answer).with(e.more), 29), e.want)
		}
	}
}

func TestAStrictToolGetsOnlyValidArguments(t *testing.T) {
	wrong := strings.Replace(payCall, `"süd"`, `"west"`, 1)
	model := script(t, thinkingTemplate, 200, wrong)
	w := startWorker(t, model.cfg)
	for strict, want := range map[bool]bool{false: true, true: false} {
		tools := jsontext.Value(strings.Replace(string(withTools["tools"].(jsontext.Value)), `"pay",`, fmt.Sprintf(`"pay", "strict": %t,`, strict), 1))
		got, _ := w.hear(w.open(model.asking(wrong).with(fields{"tools": tools}), ""))
		expect(t, "west in "+fmt.Sprint(got), strings.HasPrefix(got.Calls, "pay{") && strings.Contains(got.Calls, "west") == want, true)
	}
}
