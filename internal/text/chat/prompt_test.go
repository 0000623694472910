package chat_test

import (
	"encoding/json/jsontext"
	"strings"
	"testing"
	"time"

	"baton/internal/text/chat"
	"baton/internal/text/reply"
)

const (
	// plainTemplate knows nothing of tools, as SmolLM2's does not.
	plainTemplate = `{% for m in messages %}[{{ m.role }}]{{ m.content }}{% endfor %}`
	// strictTemplate has no system role and wants the others to alternate, as Gemma's and the first Mistrals' do.
	strictTemplate = `{# <start_of_turn> #}{% for m in messages %}{% if m.role != ['user', 'assistant'][loop.index0 % 2] %}{{ raise_exception('No.') }}{% endif %}` +
		`[{{ m.role }}]{{ m.content }}{% endfor %}`
	// oneCallTemplate shows tools, and takes one call in a message, as Llama 3's does.
	oneCallTemplate = `{{ tools | length if tools }}{% for m in messages %}[{{ m.role }}]{{ m.content }}{% if m.tool_calls is defined %}` +
		`{% if m.tool_calls | length > 1 %}{{ raise_exception('One.') }}{% endif %}{{ m.tool_calls[0].function.arguments | tojson }}{% endif %}{% endfor %}`
	harmonyTemplate = `{# <|channel|> <|message|> #}the template's own`
)

var (
	payTool  = jsontext.Value(`[{"type":"function","function":{"name":"pay","description":"Pays.","parameters":{"type":"object","properties":{"zone":{"type":"string"},"amount":{"type":"integer"}},"required":["zone"]}}}]`)
	twoCalls = jsontext.Value(`[{"role": "user", "content": "Pay"},
		{"role": "assistant", "content": "Yes.", "reasoning_content": "Hm.", "tool_calls": [
			{"id": "a", "function": {"name": "pay", "arguments": "{\"zone\":\"a\"}"}}, {"id": "b", "function": {"name": "now", "arguments": ""}}]},
		{"role": "tool", "tool_call_id": "b", "content": "noon"}, {"role": "tool", "tool_call_id": "a", "content": "paid"},
		{"role": "user", "content": "Thanks"}]`)
)

func lesson(call string) string {
	return "You have these tools. Each has a JSON Schema for its arguments.\n\n" +
		`{"name": "pay", "description": "Pays.", "parameters": {"type": "object", "properties": {"zone": {"type": "string"}, "amount": {"type": "integer"}}, "required": ["zone"]}}` +
		"\n\nTo call a tool, answer in exactly this form:\n\n" + call + "\n\nYou will then be given its result. If you need no tool, just answer."
}

func expectPrompt(t *testing.T, template *chat.Template, in chat.Input, want string) {
	t.Helper()
	if got, err := template.Prompt(in); got.Text != want || err != nil {
		t.Errorf("got  %q, %v\nwant %q", got.Text, err, want)
	}
}

func expectRefusal(t *testing.T, template *chat.Template, in chat.Input, want string) {
	t.Helper()
	if _, err := template.Prompt(in); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got %v, want an error with %q", err, want)
	}
}

func TestAModelIsTaughtTheToolsThatItsTemplateLeavesOut(t *testing.T) {
	const results = "[user]<tool_response>\nnoon\n</tool_response>\n<tool_response>\npaid\n</tool_response>\nThanks"
	tagged := func(name, arguments string) string {
		return "<tool_call>\n{\"name\": \"" + name + "\", \"arguments\": " + arguments + "}\n</tool_call>"
	}
	plain, taught := load(t, tinyModel, plainTemplate), lesson(tagged("tool_name", `{"argument_name": "value"}`))
	history := "[user]Pay[assistant]Yes.\n\n" + tagged("pay", `{"zone":"a"}`) + "\n" + tagged("now", "{}") + results
	expectPrompt(t, plain, chat.Input{Messages: hello}, "[user]Hi")
	expectPrompt(t, plain, chat.Input{Messages: twoCalls, Tools: payTool, ToolChoice: "required"}, "[system]"+taught+history)
	expectPrompt(t, plain, chat.Input{Messages: twoCalls, Tools: payTool, ToolChoice: "none"}, history)
	expectPrompt(t, plain, chat.Input{Messages: jsontext.Value(`[{"role": "developer", "content": "Be brief."}]`), Tools: payTool}, "[system]Be brief.\n\n"+taught)

	expectPrompt(t, load(t, tinyModel, strictTemplate), chat.Input{Messages: twoCalls, Tools: payTool},
		"[user]"+lesson(`{"name": "tool_name", "parameters": {"argument_name": "value"}}`)+"\n\nPay[assistant]Yes.\n\n"+
			`{"name": "pay", "parameters": {"zone":"a"}}`+"\n"+`{"name": "now", "parameters": {}}`+results)

	untaught, err := chat.LoadWith(tinyModel, plainTemplate, reply.Names{Tools: reply.None})
	if err != nil {
		t.Fatal(err)
	}
	expectPrompt(t, untaught, chat.Input{Messages: hello, Tools: payTool}, "[user]Hi")
}

func TestMessagesInARowAreJoinedForATemplateThatTakesOne(t *testing.T) {
	const oneSystem = `{% for m in messages %}{% if m.role == 'system' and not loop.first %}{{ raise_exception('No.') }}{% endif %}[{{ m.role }}]{{ m.content }}{% endfor %}`
	const users = `{"role": "user", "content": "c"}, {"role": "user", "content": "d"}]`
	in := chat.Input{Messages: jsontext.Value(`[{"role": "system", "content": "a"}, {"role": "developer", "content": "b"}, ` + users)}
	expectPrompt(t, load(t, tinyModel, plainTemplate), in, "[system]a[system]b[user]c[user]d")
	expectPrompt(t, load(t, tinyModel, oneSystem), in, "[system]a\n\nb[user]c[user]d")
	expectPrompt(t, load(t, tinyModel, strictTemplate), chat.Input{Messages: jsontext.Value(`[` + users)}, "[user]c\n\nd")
}

func TestParallelCallsAreSplitForATemplateThatTakesOne(t *testing.T) {
	expectPrompt(t, load(t, tinyModel, oneCallTemplate), chat.Input{Messages: twoCalls, Tools: payTool},
		`1[user]Pay[assistant]Yes.{"zone": "a"}[tool]paid[assistant]{}[tool]noon[user]Thanks`)
}

func TestTextIsPartedFromCallsForATemplateThatTakesOnlyOneOfThem(t *testing.T) {
	const text = `{% for m in messages %}[{{ m.role }}]{% if m.content is none %}{% for c in m.tool_calls %}{{ c.function.arguments | tojson }}{% endfor %}` +
		`{% else %}{{ m.content }}{% endif %}{% endfor %}`
	expectPrompt(t, load(t, tinyModel, text), chat.Input{Messages: twoCalls}, `[user]Pay[assistant]Yes.[assistant]{"zone": "a"}{}[tool]noon[tool]paid[user]Thanks`)
}

func TestErrorsCountMessagesAsTheClientDoes(t *testing.T) {
	broken := jsontext.Value(strings.Replace(string(twoCalls), `"arguments": ""`, `"arguments": "{"`, 1))
	for _, text := range []string{plainTemplate, strictTemplate, oneCallTemplate} {
		expectRefusal(t, load(t, tinyModel, text), chat.Input{Messages: broken, Tools: payTool}, "messages[1].tool_calls[1].function.arguments is not usable JSON")
	}
}

func TestReasoningEffortTakesTheTemplatesOwnVariable(t *testing.T) {
	for _, c := range []struct{ template, effort, kwargs, want string }{
		{"{{ reasoning_effort }}", "low", "", "low"},
		{"{{ reasoning_effort }}", "low", `{"reasoning_effort": "high"}`, "high"},
		{"{{ enable_thinking }}", "none", "", "False"},
		{"{{ thinking is defined and thinking }}", "high", "", "True"},
		{plainTemplate, "none", "", "[user]Hi"},
	} {
		expectPrompt(t, load(t, tinyModel, c.template), chat.Input{Messages: hello, ReasoningEffort: c.effort, Kwargs: jsontext.Value(c.kwargs)}, c.want)
	}
	expectRefusal(t, load(t, tinyModel, plainTemplate), chat.Input{Messages: hello, ReasoningEffort: "low"}, `reasoning_effort is "low"`)
	expectRefusal(t, load(t, tinyModel, plainTemplate+"<think>"), chat.Input{Messages: hello, ReasoningEffort: "none"}, "no setting for reasoning")
}

func harmonyFolder(t *testing.T) string {
	return folderWith(t, map[string]string{"tokenizer_config.json": "{}", chat.File: harmonyTemplate})
}

// The integration tests compare far more, by ids, with OpenAI's library.
func TestHarmony(t *testing.T) {
	template := load(t, harmonyFolder(t), "")
	expectPrompt(t, template, chat.Input{
		Messages: twoCalls, Tools: payTool, ReasoningEffort: "high", AddGenerationPrompt: true, Now: time.Date(2031, 3, 4, 0, 0, 0, 0, time.UTC),
	}, "<|start|>system<|message|>You are ChatGPT, a large language model trained by OpenAI.\nKnowledge cutoff: 2024-06\nCurrent date: 2031-03-04\n\n"+
		"Reasoning: high\n\n# Valid channels: analysis, commentary, final. Channel must be included for every message.\n"+
		"Calls to these tools must go to the commentary channel: 'functions'.<|end|>"+
		"<|start|>developer<|message|># Tools\n\n## functions\n\nnamespace functions {\n\n// Pays.\ntype pay = (_: {\nzone: string,\namount?: number,\n}) => any;\n\n} // namespace functions<|end|>"+
		"<|start|>user<|message|>Pay<|end|><|start|>assistant<|channel|>analysis<|message|>Hm.<|end|><|start|>assistant<|channel|>commentary<|message|>Yes.<|end|>"+
		`<|start|>assistant to=functions.pay<|channel|>commentary <|constrain|>json<|message|>{"zone":"a"}<|call|>`+
		"<|start|>assistant to=functions.now<|channel|>commentary <|constrain|>json<|message|>{}<|call|>"+
		"<|start|>functions.now to=assistant<|channel|>commentary<|message|>noon<|end|><|start|>functions.pay to=assistant<|channel|>commentary<|message|>paid<|end|>"+
		"<|start|>user<|message|>Thanks<|end|><|start|>assistant")

	for want, in := range map[string]chat.Input{
		`reasoning_effort is "minimal"`:                  {Messages: hello, ReasoningEffort: "minimal"},
		"chat_template_kwargs.builtin_tools":             {Messages: hello, Kwargs: jsontext.Value(`{"builtin_tools": ["browser"]}`)},
		"limit is 1048576":                               {Messages: hello, Tools: jsontext.Value(`[{"a": "` + strings.Repeat("a", 1<<20) + `"}]`)},
		"documents has no place":                         {Messages: hello, Documents: jsontext.Value(`[{}]`)},
		`messages[0].role is "ipython"`:                  {Messages: jsontext.Value(`[{"role": "ipython", "content": ""}]`)},
		"messages[0].tool_call_id names no earlier call": {Messages: jsontext.Value(`[{"role": "tool", "content": ""}]`)},
	} {
		expectRefusal(t, template, in, want)
	}
	expectPrompt(t, load(t, harmonyFolder(t), harmonyTemplate+"{{ '' }}"), chat.Input{Messages: hello}, "the template's own")
}

// A router has only a worker's files, and not its options.
func TestFilesGiveTheSamePrompts(t *testing.T) {
	in := chat.Input{Messages: twoCalls, Tools: payTool}
	for _, c := range []struct{ override, parser string }{{"", ""}, {"", reply.None}, {harmonyTemplate + "{{ '' }}", ""}, {plainTemplate, "mistral"}, {plainTemplate, reply.Harmony}} {
		worker, err := chat.LoadWith(harmonyFolder(t), c.override, reply.Names{Tools: c.parser})
		if err != nil {
			t.Fatal(err)
		}
		want, err := worker.Prompt(in)
		if err != nil {
			t.Fatal(err)
		}
		files := worker.Files()
		files["tokenizer_config.json"] = "{}"
		expectPrompt(t, load(t, folderWith(t, files), ""), in, want.Text)
	}
}

func FuzzPrompt(f *testing.F) {
	f.Add(string(twoCalls), string(payTool))
	f.Add(string(hello), `[{"function": {"parameters": {"type": "object", "properties": {"a": {"oneOf": [{"type": "array", "items": {}, "default": [1]}]}}}}}]`)
	harmony, err := chat.LoadWith(tinyModel, "", reply.Names{Tools: reply.Harmony})
	if err != nil {
		f.Fatal(err)
	}
	templates := []*chat.Template{harmony, load(f, tinyModel, plainTemplate), load(f, tinyModel, strictTemplate), load(f, tinyModel, oneCallTemplate)}
	f.Fuzz(func(t *testing.T, messages, tools string) {
		in := chat.Input{Messages: jsontext.Value(messages), Tools: jsontext.Value(tools)}
		for _, template := range templates {
			if first, err := template.Prompt(in); err == nil {
				if !in.Messages.IsValid() {
					t.Errorf("made %q of messages that are not JSON", first.Text)
				}
				expectPrompt(t, template, in, first.Text)
			}
		}
	})
}
