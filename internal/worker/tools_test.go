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
