package chat

import (
	"cmp"
	"encoding/json/jsontext"
	"slices"
	"strings"

	"github.com/ardanlabs/jinja"
	"github.com/tidwall/gjson"

	"baton/internal/text/reply"
)

// The roles of OpenAI's messages.
const (
	system    = "system"
	developer = "developer"
	user      = "user"
	assistant = "assistant"
	tool      = "tool"
)

// turn is a checked message, for the renderings that are not a template's.
type turn struct {
	role, content, reasoning string
	name, callID             string // of a tool's result
	calls                    []pastCall
	others                   []string // its other members, as JSON
}

type pastCall struct {
	reply.Call
	id, raw string
}

// readTurns checks messages as Render would, so that errors count them as the client does.
func readTurns(in Input, style callStyle) ([]turn, error) {
	if err := checkWeight(in); err != nil {
		return nil, err
	}
	checked, err := parseMessages(in.Messages, style)
	if err != nil {
		return nil, err
	}
	turns := make([]turn, checked.AsList().Len())
	for i, raw := range gjson.ParseBytes(in.Messages).Array() {
		text := func(name string) string { return textOf(member(checked.AsList().Items[i], name)) }
		t := turn{role: text("role"), content: text("content"), reasoning: text("reasoning_content"), name: text("name"), callID: text("tool_call_id")}
		for name, value := range raw.ForEach {
			if name.Str == "tool_calls" {
				t.calls = readCalls(value)
			} else if name.Str != "role" && name.Str != "content" {
				t.others = append(t.others, name.Raw+":"+value.Raw)
			}
		}
		turns[i] = t
	}
	return turns, nil
}

func textOf(value jinja.Value) string {
	if !value.IsString() {
		return ""
	}
	return value.AsString()
}

// readCalls keeps the arguments' own bytes, so that a model finds its earlier answer in the cache.
func readCalls(list gjson.Result) (calls []pastCall) {
	for _, call := range list.Array() {
		arguments := cmp.Or(call.Get("function.arguments").String(), "{}")
		calls = append(calls, pastCall{reply.Call{Name: call.Get("function.name").Str, Arguments: arguments}, call.Get("id").Str, call.Raw})
	}
	return calls
}

// writeTurns makes messages again.
func writeTurns(turns []turn) jsontext.Value {
	messages := make([]string, len(turns))
	for i, t := range turns {
		members := []string{`"role":` + quote(t.role)}
		if t.content != "" || len(t.calls) == 0 {
			members = append(members, `"content":`+quote(t.content))
		}
		if len(t.calls) > 0 {
			calls := make([]string, len(t.calls))
			for i, call := range t.calls {
				calls[i] = call.raw
			}
			members = append(members, `"tool_calls":[`+strings.Join(calls, ",")+"]")
		}
		messages[i] = "{" + strings.Join(slices.Concat(members, t.others), ",") + "}"
	}
	return jsontext.Value("[" + strings.Join(messages, ",") + "]")
}

// joinText puts a blank line between the texts that are not empty.
func joinText(texts ...string) string {
	return strings.Join(slices.DeleteFunc(texts, func(text string) bool { return text == "" }), "\n\n")
}
