//go:build integration

package text_test

import (
	"encoding/json/jsontext"
	"fmt"
	"math"
	"strings"
	"testing"
	"time"

	"baton/internal/text/chat"
	"baton/internal/text/output"
	"baton/internal/text/reply"
	"baton/internal/text/tokenizer"
)

// families is what tools/text_harmony.py writes.
type families struct {
	Now                   time.Time
	Conversations         map[string]conversation
	IDs                   map[string][]int32 // by conversation
	Tokenizers, Templates map[string]string  // paths, by name

	loaded map[string]*tokenizer.Tokenizer
}

func (f *families) tokenizer(t *testing.T, name string) *tokenizer.Tokenizer {
	if f.loaded[name] == nil {
		f.loaded[name] = must(tokenizer.Load(f.Tokenizers[name]))(t)
	}
	return f.loaded[name]
}

func TestRealFamiliesUseTools(t *testing.T) {
	f := record[families](t, "text_harmony.py")
	f.loaded = map[string]*tokenizer.Tokenizer{}
	t.Run("harmony ids equal openai-harmony's", f.compareHarmony)
	// Mistral and Llama 4 have the tokenizers of their ancestors here, to which their markers are text.
	for _, c := range []struct{ template, tokenizer, parsers string }{
		{"", "gptoss", "{harmony harmony}"},
		{"gptoss", "gptoss", "{harmony harmony}"},
		{"smollm2", "smollm2", "{hermes none}"},
		{"qwen2_5", "qwen3", "{qwen3 none}"},
		{"qwen3", "qwen3", "{qwen3 qwen3}"},
		{"qwen3_thinking_2507", "qwen3", "{qwen3 qwen3}"},
		{"qwen3_coder", "qwen3", "{qwen3_coder none}"},
		{"llama3", "llama3_1", "{llama3_json none}"},
		{"llama3_1", "llama3_1", "{llama3_json none}"},
		{"llama4", "llama3_1", "{llama4_pythonic none}"},
		{"gemma3", "gemma3", "{gemma3 none}"},
		{"mistral", "llama2", "{hermes none}"},
		{"mistral_v3", "llama2", "{hermes none}"},
		{"mistral_medium_3_5", "llama2", "{mistral mistral}"},
		{"deepseekv3", "deepseek_v3", "{deepseek_v3 qwen3}"},
		{"deepseekv3_v3", "deepseek_v3", "{deepseek_v3 none}"},
		{"deepseekv3_v4", "deepseek_v3", "{deepseek_v3 none}"},
		{"deepseekv3_v5", "deepseek_v3", "{deepseek_v31 qwen3}"},
	} {
		t.Run(c.tokenizer+"/"+c.template, func(t *testing.T) {
			var names reply.Names
			if c.template == "" {
				names.Tools = reply.Harmony
			}
			template := must(chat.LoadWith(f.Tokenizers[c.tokenizer], f.Templates[c.template], names))(t)
			if got := fmt.Sprint(template.Parsers); got != c.parsers {
				t.Errorf("the parsers are %s, want %s", got, c.parsers)
			}
			f.checkToolLoop(t, template, f.tokenizer(t, c.tokenizer))
		})
	}
}

func (f *families) compareHarmony(t *testing.T) {
	tok := f.tokenizer(t, "gptoss")
	template := must(chat.LoadWith(f.Tokenizers["gptoss"], "", reply.Names{Tools: reply.Harmony}))(t)
	if len(f.IDs) < 200 {
		t.Fatalf("only %d conversations were recorded", len(f.IDs))
	}
	for name, want := range f.IDs {
		t.Run(name, func(t *testing.T) {
			got := must(template.Prompt(f.Conversations[name].input(f.Now)))(t)
			if text := tok.Decode(want, false); got.Text != text {
				t.Fatalf("got\n%s\nwant\n%s", got.Text, text)
			}
			compareIDs(t, got.Text, got.Encode(tok, false, math.MaxInt32), want)
		})
	}
}

// checkToolLoop wants a prompt to show the tools, both calls of a turn and their results. Then the
// parser must find the call in what the template itself writes for an assistant's turn.
func (f *families) checkToolLoop(t *testing.T, template *chat.Template, tok *tokenizer.Tokenizer) {
	in := f.Conversations["two tool calls"].input(f.Now)
	prompt := must(template.Prompt(in))(t).Text
	for _, want := range []string{"Tells the time.", "rush", "paid", "noon", "And {{ more }}?"} {
		if !strings.Contains(prompt, want) {
			t.Errorf("the prompt lacks %q:\n%s", want, prompt)
		}
	}

	const ask, arguments = `{"role": "user", "content": "ASKED"}`, `{"zone": "süd", "amount": 2.5, "memo": ["a\nb"]}`
	in.Messages = fmt.Appendf(nil, `[%s, {"role": "assistant", "tool_calls": [{"id": "call00001", "type": "function", "function": {"name": "pay", "arguments": %q}}]}]`, ask, arguments)
	in.AddGenerationPrompt = false
	answered := must(template.Prompt(in))(t).Text
	in.Messages, in.AddGenerationPrompt = jsontext.Value("["+ask+"]"), true
	asked := must(template.Prompt(in))(t).Text
	written, continues := strings.CutPrefix(answered, asked)
	if !continues { // it opens the reasoning only for a new turn
		asked, written = "", strings.TrimPrefix(answered, strings.TrimSuffix(strings.TrimSpace(asked), "<think>"))
	}

	syntax := must(reply.NewSyntax(template.Parsers, tok))(t)
	parser := syntax.NewParser(reply.Options{Opening: syntax.Opening(tok.Encode(asked, false)), Tools: reply.Tools{"pay": nil}})
	defer parser.Close()
	text := output.New(tok, nil, output.Options{SkipSpecialTokens: true, Marks: syntax.Marks})
	var calls []reply.Call
	for _, id := range tok.Encode(written, false) {
		calls = append(calls, parser.Push(text.Push(id).Text).Calls...)
	}
	if calls = append(calls, parser.End(false).Calls...); len(calls) != 1 || calls[0] != (reply.Call{Name: "pay", Arguments: arguments}) {
		t.Errorf("%q gives the calls %+v", written, calls)
	}
}
