package reply_test

import (
	"encoding/json/jsontext"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"unicode/utf8"

	"github.com/tidwall/sjson"
	"go.uber.org/goleak"

	"baton/internal/text/output"
	"baton/internal/text/reply"
	"baton/internal/text/tokenizer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// As in the models' own tokenizers, some markers are special tokens and some only added ones.
var (
	special = strings.Fields(`<|start|> <|channel|> <|constrain|> <|message|> <|end|> <|call|> <|return|>
		<|python_tag|> <|python_start|> <|python_end|> [TOOL_CALLS] [CALL_ID] [ARGS] [THINK] [/THINK]`)
	added = strings.Fields(`<think> </think> <tool_call> </tool_call> <｜tool▁calls▁begin｜> <｜tool▁call▁begin｜> <｜tool▁sep｜>`)
)

func must[T any](value T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
		return value
	}
}

func tokenizerWith(tb testing.TB, special, added []string) *tokenizer.Tokenizer {
	file, dir := must(os.ReadFile("../testdata/bytelevel/tokenizer.json"))(tb), tb.TempDir()
	for i, text := range slices.Concat(special, added) {
		file = must(sjson.SetBytes(file, "added_tokens.-1", map[string]any{"content": text, "special": i < len(special)}))(tb)
	}
	must(0, os.WriteFile(filepath.Join(dir, "tokenizer.json"), file, 0o600))(tb)
	return must(tokenizer.Load(dir))(tb)
}

var tools = reply.Tools{
	"pay":    jsontext.Value(`{"properties": {"memo": {"type": "string"}, "amount": {"type": "number"}, "to": {"type": ["string", "null"]}}}`),
	"now":    nil,
	"ns.süd": nil,
}

// model is a syntax, and how a request wants it read.
type model struct {
	tok     *tokenizer.Tokenizer
	syntax  *reply.Syntax
	options reply.Options
	cut     bool
}

func newModel(tb testing.TB, tok *tokenizer.Tokenizer, toolParser, reasoningParser string) model {
	syntax := must(reply.NewSyntax(must(reply.Names{Tools: toolParser, Reasoning: reasoningParser}.For(""))(tb), tok))(tb)
	return model{tok: tok, syntax: syntax, options: reply.Options{Tools: tools, Opening: syntax.Opening(tok.Encode("Hi", false))}}
}

// pieces is the text that each token gives a parser.
func (m model) pieces(ids []int32) (pieces []string) {
	text := output.New(m.tok, nil, output.Options{SkipSpecialTokens: true, Marks: m.syntax.Marks})
	for _, id := range ids {
		pieces = append(pieces, text.Push(id).Text)
	}
	return append(pieces, text.Flush())
}

// result is a reply, with its calls as name{arguments}.
type result struct {
	reasoning, content, calls string
	called                    bool
}

func (m model) parse(tb testing.TB, pieces ...string) (r result) {
	p := m.syntax.NewParser(m.options)
	defer p.Close()
	var parts []reply.Call
	whole := !slices.ContainsFunc(pieces, func(piece string) bool { return piece != "" && !utf8.RuneStart(piece[0]) })
	add := func(d reply.Delta) {
		r.reasoning, r.content, parts = r.reasoning+d.Reasoning, r.content+d.Content, append(parts, d.Calls...)
		if text := fmt.Sprint(d); whole && !utf8.ValidString(text) {
			tb.Errorf("%q gives a delta that is not UTF-8: %q", pieces, text)
		}
	}
	for _, piece := range pieces {
		add(p.Push(piece))
	}
	add(p.End(m.cut))
	for i, call := range reply.Join(parts) {
		r.calls += call.Name + call.Arguments
		if _, offered := m.options.Tools[call.Name]; call.Index != i || !offered || !m.options.Enforced && !jsontext.Value(call.Arguments).IsValid() {
			tb.Errorf("%q gives %+v as call %d", pieces, call, i)
		}
	}
	r.called = p.Called()
	return r
}

// parseEveryWay feeds a text whole, token by token, byte by byte and cut at every position, and wants one result.
func (m model) parseEveryWay(tb testing.TB, text string) result {
	tb.Helper()
	tokens := m.pieces(m.tok.Encode(text, false))
	marked := strings.Join(tokens, "")
	whole, ways := m.parse(tb, marked), [][]string{tokens, nil}
	for i := range len(marked) {
		ways[1] = append(ways[1], marked[i:i+1])
		ways = append(ways, []string{marked[:i], marked[i:]})
	}
	for _, pieces := range ways {
		if got := m.parse(tb, pieces...); got != whole {
			tb.Fatalf("%q gives %+v, but whole it gives %+v", pieces, got, whole)
		}
	}
	return whole
}

func (m model) expect(t *testing.T, text string, want result) {
	t.Helper()
	if got := m.parseEveryWay(t, text); got != want {
		t.Errorf("%s, %q:\n got %+v\nwant %+v", m.syntax.Tools, text, got, want)
	}
}

const (
	paid    = `{"memo": "a \"}\" é </tool_call>", "amount": 12}`
	both    = "pay" + paid + "now{}"
	dsCalls = "<｜tool▁calls▁begin｜><｜tool▁call▁begin｜>"
	dsNext  = "<｜tool▁call▁end｜>\n<｜tool▁call▁begin｜>"
	dsEnd   = "<｜tool▁call▁end｜><｜tool▁calls▁end｜>"
)

var finishedCalls = []struct{ parser, text, content, calls string }{
	{"qwen3", "<tool_call>\n{\"name\": \"pay\", \"arguments\": " + paid + "}\n</tool_call>\n<tool_call>\n{\"name\": \"now\", \"arguments\": {}}\n</tool_call>\n", "", both},
	{"hermes", `One moment. <tool_call>{"arguments": {"amount": 1.50}, "name": "pay"}</tool_call> Done.`, "One moment. Done.", `pay{"amount": 1.50}`},
	{"hermes", `<tool_call>{"name": "now"}</tool_call><tool_call>{"name": "ns.s\u00fcd", "arguments": null}`, "", "now{}ns.süd{}"},
	{"hermes", `<tool_call>{"name": "pay", "arguments": "{\"amount\": 7}"}</tool_call>`, "", `pay{"amount": 7}`},
	{"qwen3_coder", "<tool_call>\n<function=pay>\n<parameter=memo>\n12\n two\n</parameter>\n<parameter=to>\nNone\n</parameter>\n<parameter=amount>\n12\n</parameter>\n</function>\n</tool_call>\n" +
		"<tool_call>\n<function=now>\n</function>\n</tool_call>", "", `pay{"memo": "12\n two", "to": null, "amount": 12}now{}`},
	{"qwen3_coder", "<tool_call><function=pay><parameter=memo>12</parameter></function></tool_call>", "", `pay{"memo": "12"}`},
	{"llama3_json", `{"name": "pay", "parameters": ` + paid + `}; {"type": "function", "name": "now", "parameters": {}}`, "", both},
	{"llama3_json", `I will look.<|python_tag|>{"name": "now", "parameters": {}}`, "I will look.", "now{}"},
	{"llama4_pythonic", `<|python_start|>[pay(memo='a "}" \xe9 </tool_call>', amount=12), now()]<|python_end|>`, "", both},
	{"llama4_pythonic", `[pay(to=None, memo={'a': (True, -1.5e3,), "b": """it's\d"""}, amount=0)]`, "", `pay{"to": null, "memo": {"a": [true, -1.5e3], "b": "it's\\d"}, "amount": 0}`},
	{"llama4_pythonic", `<|python_start|><|python_end|>{"name": "pay", "parameters": ` + paid + `}{"name": "now", "parameters": {}}`, "", both},
	{"gemma3", `{"name": "pay", "parameters": ` + paid + "}\n" + `{"name": "now", "parameters": {}}`, "", both},
	{"gemma3", "Sure.\n```tool_code\nprint(pay(amount=12))\nnow()\n```", "Sure.", `pay{"amount": 12}now{}`},
	{"gemma3", "```json\n[{\"name\": \"now\", \"parameters\": {}}]\n```\n", "", "now{}"},
	{"mistral", `[TOOL_CALLS] [{"name": "pay", "arguments": ` + paid + `, "id": "123456789"}, {"name": "now", "arguments": {}}]`, "", both},
	{"mistral", `Paying.[TOOL_CALLS]pay[ARGS]` + paid + `[TOOL_CALLS]now[CALL_ID]a1b2c3d4e[ARGS]{}`, "Paying.", both},
	{"deepseek_v3", dsCalls + "function<｜tool▁sep｜>pay\n```json\n" + paid + "\n```" + dsNext + "function<｜tool▁sep｜>now\n```json\n\n```" + dsEnd, "", both},
	{"deepseek_v31", "Paying." + dsCalls + "pay<｜tool▁sep｜>" + paid + dsNext + "now<｜tool▁sep｜>{}" + dsEnd, "Paying.", both},
	{"harmony", `<|channel|>commentary to=functions.pay <|constrain|>json<|message|>` + paid, "", "pay" + paid},
	{"harmony", ` to=functions.pay<|channel|>commentary json<|message|>` + paid + `<|call|><|start|>assistant<|channel|>analysis to=functions.now<|message|><|call|>`, "", both},
}

// A finished call reaches each parser whole, token by token and cut at every position.
// Some have empty arguments, and some end with a number.
func TestG3_ACallIsTheSameHoweverItIsCut(t *testing.T) {
	tok := tokenizerWith(t, special, added)
	for _, c := range finishedCalls {
		newModel(t, tok, c.parser, reply.Auto).expect(t, c.text, result{content: c.content, calls: c.calls, called: true})
	}
}

var toolParsers = []string{"hermes", "llama3_json", "gemma3", "mistral", "deepseek_v3", "deepseek_v31", "harmony"}

func TestEachFormReadsBackWithAndWithoutAGrammar(t *testing.T) {
	oldMistral := slices.DeleteFunc(slices.Clone(special), func(marker string) bool { return marker == "[ARGS]" })
	for _, tok := range []*tokenizer.Tokenizer{tokenizerWith(t, special, added), tokenizerWith(t, slices.Concat(oldMistral, added), nil)} {
		for _, parser := range toolParsers {
			m := newModel(t, tok, parser, reply.Auto)
			text := m.syntax.Form.Write(reply.Call{Name: "pay", Arguments: `{"memo": "é}", "amount": 12}`}, reply.Call{Name: "now", Arguments: "{}"})
			for _, m.options.Enforced = range []bool{false, true} {
				m.expect(t, text, result{calls: `pay{"memo": "é}", "amount": 12}now{}`, called: true})
			}
		}
	}
}

func TestEnforcedArgumentsAreGivenOutAsTheyCome(t *testing.T) {
	tok := tokenizerWith(t, special, added)
	for _, parser := range toolParsers {
		m := newModel(t, tok, parser, reply.Auto)
		m.options.Enforced, m.cut = true, true
		form := m.syntax.Form
		begun := form.Open + form.BeforeName + "pay" + form.BeforeArguments + `{"memo": "a`
		p := m.syntax.NewParser(m.options)
		got := reply.Join(p.Push(strings.Join(m.pieces(tok.Encode(begun, false)), "")).Calls)
		if p.Close(); !slices.Equal(got, []reply.Call{{Name: "pay", Arguments: `{"memo": "a`}}) {
			t.Errorf("%s gives %+v before the end", parser, got)
		}
		m.expect(t, begun, result{calls: `pay{"memo": "a`})
	}
}

func TestMalformedCallsAreContent(t *testing.T) {
	tok := tokenizerWith(t, special, added)
	for parser, texts := range map[string][]string{
		"hermes": {
			" a < b <tool\n", `<tool_call>{"name": "pay", "arguments": {"amount": 1,}}</tool_call>`, `<tool_call>{"name": "fly", "arguments": {}}</tool_call>`,
			`<tool_call>{"name": "pay", "arguments": [1]}</tool_call>`, `<tool_call>{"name": "pay", "arguments": {"memo": "a`, `<tool_call>{"arguments": {}}</tool_call>`,
			`<tool_call>{"name": "now"} and</tool_call>`, `<tool_call>[]</tool_call>`, "<tool_call><function=pay><parameter=memo>a</function></tool_call>",
		},
		"llama3_json": {
			`{"name": "Ada", "parameters": {}}`, `{"name": "pay", "age": 3}`, `Say {"name": "now", "parameters": {}}`, `[1, 2]`, `[]`, `[pay(12)]`,
			`[pay(amount=x)]`, `[pay(amount=1, amount=2)]`, `[pay(memo='a\`, `[pay(memo=` + strings.Repeat("[", 101) + strings.Repeat("]", 101) + `)]`,
		},
		"gemma3":      {"```python\nnow()\n```", "```json\n{\"a\": 1}\n```", "```tool_code\n```", "```tool_code\nnow()\nfly()\n```"},
		"mistral":     {`[TOOL_CALLS]pay[ARGS]{"amount": }`, `[TOOL_CALLS][{"name": "now"}, 3]`, `[TOOL_CALLS]`},
		"deepseek_v3": {dsCalls + "function<｜tool▁sep｜>pay\n```json\n{amount}\n```" + dsEnd, dsCalls + "now"},
	} {
		m := newModel(t, tok, parser, reply.None)
		m.options.SpellMarks = true
		for _, text := range texts {
			m.expect(t, text, result{content: text})
		}
	}
	newModel(t, tok, "mistral", reply.None).expect(t, `[TOOL_CALLS]fly[ARGS]{}`, result{content: "fly{}"})
	const broken = `<tool_call>{"name": "pay</tool_call>`
	newModel(t, tok, "hermes", reply.None).expect(t, broken+"\n"+`<tool_call>{"name": "now"}</tool_call>`, result{content: broken, calls: "now{}", called: true})
}

func TestAnAnswerInJSONIsNotWithheld(t *testing.T) {
	m := newModel(t, tokenizerWith(t, special, added), "llama3_json", reply.None)
	p := m.syntax.NewParser(m.options)
	defer p.Close()
	if got := p.Push(`{"name": "Ada", "bo`).Content; got != `{"name": "Ada", "bo` {
		t.Errorf("got %q so far", got)
	}
}

func TestASingleCallEndsTheReply(t *testing.T) {
	tok := tokenizerWith(t, special, added)
	for _, c := range finishedCalls {
		if m := newModel(t, tok, c.parser, reply.Auto); c.calls == both {
			m.options.SingleCall = true
			m.expect(t, c.text, result{content: c.content, calls: "pay" + paid, called: true})
		}
	}
}

func TestThePromptSaysWhereReasoningBegins(t *testing.T) {
	tok := tokenizerWith(t, special, added)
	for _, c := range []struct {
		parser, prompt, text string
		want                 result
	}{
		{"qwen3", "assistant\n", "<think>\nHm, a < b.\n\nYes.\n</think>\n\n Four.\n", result{reasoning: "Hm, a < b.\n\nYes.", content: " Four.\n"}},
		{"qwen3", "assistant\n", "\n Tags: <think></think>", result{content: "\n Tags: <think></think>"}},
		{"qwen3", "assistant\n", "<think>Hm </thi", result{reasoning: "Hm </thi"}},
		{"qwen3", "assistant\n", "<thi", result{content: "<thi"}},
		{"qwen3", "<think>\n\n</think>\n\n", "<think>a</think>", result{content: "<think>a</think>"}},
		{"qwen3", "assistant\n", `<think><tool_call>{"name": "pay"}</tool_call></think><tool_call>{"name": "now"}</tool_call>`,
			result{reasoning: `<tool_call>{"name": "pay"}</tool_call>`, calls: "now{}", called: true}},
		{"deepseek-r1", "Assistant<think>\n", "Hm.</think>Four.", result{reasoning: "Hm.", content: "Four."}},
		{"deepseek-r1", "Assistant<think>\n", "</think>\n\nFour.", result{content: "Four."}},
		{"deepseek-r1", "<think>Old.</think>Assistant", "Four.", result{content: "Four."}},
		{"mistral", "[/INST]", "[THINK]Hm.[/THINK]Four.", result{reasoning: "Hm.", content: "Four."}},
		{"none", "<think>", "Hm.</think>Four.", result{content: "Hm.</think>Four."}},
	} {
		m := newModel(t, tok, "qwen3", c.parser)
		m.options.Opening = m.syntax.Opening(tok.Encode(c.prompt, false))
		m.expect(t, c.text, c.want)
	}
}

const (
	analysis = "<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant"
	final    = "<|channel|>final<|message|>"
)

var harmonyOutputs = map[string]result{
	analysis + final + " Four.\n<|return|>":                                                                                    {reasoning: "Hm.", content: " Four.\n"},
	analysis + analysis + "<|channel|>final <|constrain|>json<|message|>{}":                                                    {reasoning: "Hm.\nHm.", content: "{}"},
	"<|channel|>commentary<|message|>I will look.<|end|><|start|>assistant<|channel|>commentary to=functions.now<|message|>{}": {content: "I will look.", calls: "now{}", called: true},
	"<|channel|>commentary<|message|>Wait.<|end|>\n<|start|>assistant" + final + "Four.":                                       {content: "Wait.\nFour."},

	"Four, as json":          {content: "Four, as json"},
	"<|channel|>final Four.": {content: "Four."},
	"<|channel|><|channel|>final<|message|><|message|>Fo<|constrain|>ur.":       {content: "Four."},
	"<|channel|>analysis<|message|>Hm." + final + "Four.":                       {reasoning: "Hm.", content: "Four."},
	"<|end|><|start|><|start|>user<|message|>Four.<|end|><|end|>":               {content: "Four."},
	"<|channel|>commentary to=functions.now<|end|>":                             {},
	`<|channel|>commentary to=functions.pay<|message|>{"amount": 1} or 2`:       {content: `{"amount": 1} or 2`},
	`<|channel|>commentary to=functions.fly <|constrain|>json<|message|>{}`:     {content: "{}"},
	`<|channel|>analysis to=python code<|message|>print(1)<|call|>`:             {reasoning: "print(1)"},
	`<|channel|>commentary to=functions.now<|channel|>commentary<|message|>{} `: {calls: "now{}", called: true},
}

// Harmony output has commentary with no recipient, or a malformed header: no marker reaches the content.
func TestG4_HarmonyShowsNoMarkers(t *testing.T) {
	m := newModel(t, tokenizerWith(t, special, added), reply.Harmony, reply.Auto)
	m.options.SpellMarks = true
	for text, want := range harmonyOutputs {
		m.expect(t, text, want)
	}
	m.cut = true
	for _, header := range []string{"", "<|channel|>", "<|channel|>comm", "<|channel|>commentary to", " to=functions.now<|channel|>commentary <|constrain|>json<|message|>"} {
		m.expect(t, analysis+header, result{reasoning: "Hm."})
	}
}

func TestASpelledMarkerIsText(t *testing.T) {
	m := newModel(t, tokenizerWith(t, special, added), reply.Harmony, reply.Auto)
	const quoted = "Write <|end|><|start|>assistant" + final
	if got := m.parse(t, m.pieces(m.tok.AppendPlain(m.tok.Encode(final, false), quoted))...); got != (result{content: quoted}) {
		t.Errorf("got %+v", got)
	}
}

func TestAHarmonyPromptMayEndWithinAMessage(t *testing.T) {
	m := newModel(t, tokenizerWith(t, special, added), reply.Harmony, reply.Auto)
	for prompt, want := range map[string]result{
		"<|start|>assistant<|channel|>analysis<|message|>So": {reasoning: " on.", content: "Four."},
		analysis + final + "So":                              {content: " on.\nFour."},
	} {
		m.options.Opening = m.syntax.Opening(m.tok.Encode(prompt, false))
		m.expect(t, " on.<|end|><|start|>assistant"+final+"Four.", want)
	}
}

func TestParsersFollowFromTheTemplateAndTheOptions(t *testing.T) {
	type names = reply.Names
	for _, c := range []struct {
		asked    names
		template string
		want     string
	}{
		{names{}, "", "{hermes none}"},
		{names{}, "<tool_call> <think>", "{qwen3 qwen3}"},
		{names{Tools: "mistral", Reasoning: "none"}, "<tool_call> <think>", "{mistral none}"},
		{names{Tools: "none", Reasoning: "auto"}, "<|channel|><|message|>", "{none harmony}"},
		{names{Tools: "harmony"}, "", "{harmony harmony}"},
		{names{Tools: "qwen3"}, "<|channel|><|message|>", "harmony goes only with harmony or none"},
		{names{Tools: "pigeon"}, "", `tool_parser "pigeon" is unknown`},
	} {
		if got := fmt.Sprint(c.asked.For(c.template)); !strings.Contains(got, c.want) {
			t.Errorf("%v for %q gives %s, want %s", c.asked, c.template, got, c.want)
		}
	}
	if _, err := reply.NewSyntax(names{Tools: "harmony", Reasoning: "harmony"}, tokenizerWith(t, nil, nil)); err == nil || !strings.Contains(err.Error(), "<|start|>") {
		t.Errorf("harmony without its tokens: %v", err)
	}
}

// checkAnyText holds what is true of any output: cuts change nothing, and nothing is lost where there is no call.
func checkAnyText(tb testing.TB, m model, flags uint8, text string) {
	m.options.Enforced, m.options.SingleCall, m.cut, m.options.SpellMarks = flags&1 != 0, flags&2 != 0, flags&4 != 0, true
	if m.syntax.Harmony() {
		m.options.Opening = reply.Opening(flags >> 3 % 3)
	}
	got := m.parseEveryWay(tb, text)
	var spelled []byte
	for _, id := range m.tok.Encode(text, false) {
		if _, marked := m.syntax.Marks[id]; marked || !m.tok.Special(id) {
			spelled = append(spelled, m.tok.TokenBytes(id)...)
		}
	}
	if !m.syntax.Harmony() && got.calls == "" && !strings.Contains(text, "think>") && got.content != string(spelled) {
		tb.Errorf("%s makes %+v of %q", m.syntax.Tools, got, text)
	}
}

func everyModel(tb testing.TB) (models []model) {
	tok := tokenizerWith(tb, special, added)
	for _, parser := range toolParsers {
		reasoning := "qwen3"
		if parser == reply.Harmony {
			reasoning = parser
		}
		models = append(models, newModel(tb, tok, parser, reasoning))
	}
	return models
}

func TestDamagedOutputIsTheSameHoweverItIsCut(t *testing.T) {
	random, models := rand.New(rand.NewPCG(9, 9)), everyModel(t)
	for _, c := range finishedCalls {
		m := newModel(t, models[0].tok, c.parser, reply.Auto)
		for range 6 {
			ids := m.tok.Encode(c.text, false)
			from, to := random.IntN(len(ids)), random.IntN(len(ids)) // a part is left out, or repeated
			checkAnyText(t, m, uint8(random.IntN(256)), m.tok.Decode(slices.Concat(ids[:from], ids[to:]), false))
		}
	}
}

func FuzzParser(f *testing.F) {
	models := everyModel(f)
	for i, c := range finishedCalls {
		f.Add(uint8(max(slices.Index(toolParsers, c.parser), 0)), uint8(i), c.text)
	}
	f.Add(uint8(0), uint8(0), "<think>a</think>b")
	f.Add(uint8(len(models)-1), uint8(0), analysis+final+"Four.")
	f.Fuzz(func(t *testing.T, which, flags uint8, text string) {
		if len(text) <= 400 {
			checkAnyText(t, models[int(which)%len(models)], flags, strings.ToValidUTF8(text, "?"))
		}
	})
}
