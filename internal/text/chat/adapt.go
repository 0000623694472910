package chat

import (
	"github.com/tidwall/gjson"

	"baton/internal/text/reply"
)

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
