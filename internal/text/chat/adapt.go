package chat

import (
	"encoding/json/jsontext"
	"slices"
	"strings"

	"github.com/tidwall/gjson"

	"baton/internal/text/reply"
)

// gaps is what a template cannot render, as trial conversations show.
type gaps struct {
	tools     bool // it leaves out the list of tools
	calls     bool // it leaves out or refuses earlier calls
	parallel  bool // it takes only one call in a message
	system    bool // it leaves out or refuses a system message
	developer bool // it does not know that role
	// These say that it takes one message of that role, but not two in a row.
	systems, users bool
}

func findGaps(t *Template) gaps {
	shows := func(messages string) bool {
		prompt, err := t.Render(Input{Messages: jsontext.Value(messages), Tools: trialTools})
		return err == nil && strings.Contains(prompt, "trial_value")
	}
	hello := Input{Messages: jsontext.Value(`[` + trialGreeting + `]`), AddGenerationPrompt: true}
	without, err := t.Render(hello)
	hello.Tools = trialTools
	with, toolsErr := t.Render(hello)
	const instructions, greeting = `{"role": "system", "content": "trial_value"}`, `{"role": "user", "content": "trial_value"}`
	hasSystem := shows(`[` + instructions + `, ` + trialGreeting + `]`)
	return gaps{
		systems:   hasSystem && !shows(`[{"role": "system", "content": "Hello"}, `+instructions+`, `+trialGreeting+`]`),
		users:     shows(`[`+greeting+`]`) && !shows(`[`+trialGreeting+`, `+greeting+`]`),
		tools:     err == nil && toolsErr == nil && with == without,
		calls:     !shows(trialCalls(trialCall)),
		parallel:  !shows(trialCalls(strings.NewReplacer("trial_value", "here", "call00001", "call00000").Replace(trialCall) + "," + trialCall)),
		system:    !hasSystem,
		developer: !strings.Contains(t.source, developer),
	}
}

// adapt restates in plain messages what the template would leave out, so that any model can use tools.
func (t *Template) adapt(in Input) (Input, error) {
	n := t.needs(in)
	if n == (needs{}) {
		return in, nil
	}
	turns, err := readTurns(in, t.calls)
	if err != nil {
		return in, err
	}
	for i := range turns {
		if n.rename && turns[i].role == developer {
			turns[i].role = system
		}
	}
	if n.part {
		turns = partTextFromCalls(turns)
	}
	if n.split {
		turns = splitCalls(turns)
	}
	if n.spell {
		turns = spellCalls(turns, t.Parsers.Form())
	}
	if n.join {
		turns = t.gaps.joinRuns(turns)
	}
	if n.teach {
		turns = instruct(turns, lesson(in.Tools, t.Parsers.Form()), t.gaps.system)
	}
	in.Messages = writeTurns(turns)
	return in, nil
}

// needs is the steps of adapt that a conversation needs.
type needs struct{ rename, part, split, spell, join, teach bool }

func (t *Template) needs(in Input) (n needs) {
	parses := t.Parsers.Tools != reply.None
	n.teach = parses && t.gaps.tools && in.Tools.Kind() == '['
	previous := ""
	for _, message := range gjson.ParseBytes(in.Messages).ForEach {
		role, calls := message.Get("role").Str, message.Get("tool_calls.#").Int()
		if t.gaps.developer && role == developer {
			n.rename, role = true, system
		}
		n.join, previous = n.join || role == previous && t.gaps.takesOne(role), role
		n.part = n.part || t.calls.nullContent && calls > 0
		n.split = n.split || !t.gaps.calls && t.gaps.parallel && calls > 1
		n.spell = n.spell || parses && t.gaps.calls && (calls > 0 || role == tool)
	}
	return n
}

func (g gaps) takesOne(role string) bool {
	return role == system && g.systems || role == user && g.users
}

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
