package chat

import (
	"encoding/json/jsontext"
	"strings"

	"github.com/ardanlabs/jinja"
)

// callStyle is the form in which a template wants an assistant's earlier tool calls. Most want the
// zero style: arguments as an object, beside content that is a string.
type callStyle struct {
	textArguments bool // arguments stay the string that OpenAI's clients send
	nullContent   bool // content stays null; DeepSeek V3's template leaves the calls out otherwise
	anyArguments  bool // a string is not parsed, and an object passes too
}

// The parts of the conversations on which a template is tried.
const (
	trialGreeting = `{"role": "user", "content": "Hello"}`
	trialCall     = `{"id": "call00001", "type": "function", "function": {"name": "look", "arguments": "{\"place\": \"trial_value\"}"}}`
)

var trialTools = jsontext.Value(`[{"type": "function", "function": {"name": "look", "description": "Looks.",
	"parameters": {"type": "object", "properties": {"place": {"type": "string", "description": "Where."}}}}}]`)

func trialCalls(calls string) string {
	return `[` + trialGreeting + `, {"role": "assistant", "content": null, "tool_calls": [` + calls + `]},
		{"role": "tool", "tool_call_id": "call00001", "name": "look", "content": "Done"}]`
}

// findCallStyle returns the first style in which t writes a trial call properly. Given the wrong
// one, a template does not fail: it drops the call, or prints its arguments in Python's syntax.
func findCallStyle(t Template) callStyle {
	trial := Input{Messages: jsontext.Value(trialCalls(trialCall)), Tools: trialTools}
	for _, t.calls = range []callStyle{{}, {textArguments: true}, {nullContent: true}, {textArguments: true, nullContent: true}} {
		prompt, err := t.Render(trial)
		if err == nil && strings.Contains(prompt, "trial_value") && !strings.Contains(prompt, "{'place': 'trial_value'}") {
			return t.calls
		}
	}
	return callStyle{}
}

// prepare checks one tool call and puts its arguments in the style's form.
func (style callStyle) prepare(call jinja.Value) (err error) {
	function := member(call, "function")
	if !function.IsDict() {
		return wrongType("function", function, "an object")
	}
	if name := member(function, "name"); !name.IsString() {
		return wrongType("function.name", name, "a string")
	}
	arguments := member(function, "arguments")
	if style.anyArguments && arguments.IsString() {
		return nil
	}
	if style.textArguments {
		if !arguments.IsString() {
			return wrongType("function.arguments", arguments, "a string of JSON")
		}
		return nil
	}
	if arguments.IsString() {
		if arguments, err = parseJSON("function.arguments", []byte(arguments.AsString())); err != nil {
			return err
		}
	}
	if isAbsent(arguments) {
		arguments = jinja.NewDict()
	}
	if !arguments.IsDict() {
		return wrongType("function.arguments", arguments, "a JSON object, or a string that holds one")
	}
	function.AsDict().Set("arguments", arguments)
	return nil
}
