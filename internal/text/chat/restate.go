package chat

import (
	"encoding/json/jsontext"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"baton/internal/text/reply"
)

// joinRuns makes one message of those in a row that the template takes only one of. Agents send many such.
func (g gaps) joinRuns(turns []turn) (joined []turn) {
	for len(turns) > 0 {
		t, texts := turns[0], []string{turns[0].content}
		for turns = turns[1:]; len(turns) > 0 && turns[0].role == t.role && g.takesOne(t.role); turns = turns[1:] {
			texts = append(texts, turns[0].content)
		}
		t.content = joinText(texts...)
		joined = append(joined, t)
	}
	return joined
}

// lesson tells a model of its tools, and of how to call them.
func lesson(tools jsontext.Value, form reply.Form) string {
	var text strings.Builder
	text.WriteString("You have these tools. Each has a JSON Schema for its arguments.\n\n")
	for _, entry := range gjson.ParseBytes(tools).ForEach {
		function := jsontext.Value(entry.Get("function").Raw)
		_ = function.Format(jsontext.SpaceAfterColon(true), jsontext.SpaceAfterComma(true)) // it was checked, or Render will
		text.Write(function)
		text.WriteString("\n")
	}
	text.WriteString("\nTo call a tool, answer in exactly this form:\n\n")
	text.WriteString(form.Write(reply.Call{Name: "tool_name", Arguments: `{"argument_name": "value"}`}))
	text.WriteString("\n\nYou will then be given its result. If you need no tool, just answer.")
	return text.String()
}

// instruct adds a text to the system message, or where there can be none, to the first.
func instruct(turns []turn, text string, noSystem bool) []turn {
	switch first := &turns[0]; {
	case first.role == system || first.role == developer:
		first.content = joinText(first.content, text)
	case noSystem:
		first.content = joinText(text, first.content)
	default:
		return slices.Insert(turns, 0, turn{role: system, content: text})
	}
	return turns
}

// spellCalls makes calls the assistant's text and results the user's. Results share a message
// with each other and with the user's next words, since many templates want roles to alternate.
func spellCalls(turns []turn, form reply.Form) (spelled []turn) {
	for i := 0; i < len(turns); i++ {
		t := turns[i]
		if len(t.calls) > 0 {
			calls := make([]reply.Call, len(t.calls))
			for i, call := range t.calls {
				calls[i] = call.Call
			}
			t.content, t.calls = joinText(t.content, form.Write(calls...)), nil
		}
		if t.role == tool {
			var texts []string
			for ; i < len(turns) && turns[i].role == tool; i++ {
				texts = append(texts, "<tool_response>\n"+turns[i].content+"\n</tool_response>")
			}
			if i < len(turns) && turns[i].role == user {
				texts = append(texts, turns[i].content)
			} else {
				i--
			}
			t = turn{role: user, content: strings.Join(texts, "\n")}
		}
		spelled = append(spelled, t)
	}
	return spelled
}

// partTextFromCalls is for a template that leaves out the calls of a message with content.
func partTextFromCalls(turns []turn) (parted []turn) {
	for _, t := range turns {
		if len(t.calls) > 0 && t.content != "" {
			parted, t.content = append(parted, turn{role: t.role, content: t.content}), ""
		}
		parted = append(parted, t)
	}
	return parted
}

// splitCalls gives each call a message of its own, which its result follows.
func splitCalls(turns []turn) (split []turn) {
	for len(turns) > 0 {
		t, end := turns[0], 1
		if len(t.calls) < 2 {
			split, turns = append(split, t), turns[1:]
			continue
		}
		places := map[string]int{}
		for i, call := range t.calls {
			places[call.id] = i
		}
		results := make([][]turn, len(t.calls))
		for ; end < len(turns) && turns[end].role == tool; end++ {
			place, known := places[turns[end].callID]
			if !known || turns[end].callID == "" {
				place = min(end, len(results)) - 1
			}
			results[place] = append(results[place], turns[end])
		}
		for i, call := range t.calls {
			t.calls = []pastCall{call}
			split, t = append(append(split, t), results[i]...), turn{role: t.role}
		}
		turns = turns[end:]
	}
	return split
}
