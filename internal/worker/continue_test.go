package worker

import (
	"strings"
	"testing"
)

// continuing is asking, with an answer that the client has begun.
func (s scripted) continuing(begun, rest string) fields {
	messages := []fields{{"role": "user", "content": strings.Repeat("\x01", s.starts[rest])}, {"role": "assistant", "content": begun}}
	return s.asking(rest).with(fields{"messages": messages, "continue_final_message": true})
}

func TestAContinuedMessageIsParsedFromWhereItEnds(t *testing.T) {
	const thinks, spells, calls = " \x02</think>\nYes", "<think>\x02</think>", `<tool_call>` + "\n" + `{"name": "now", "arguments": {}}` + "\n</tool_call>"
	model := script(t, thinkingTemplate, 0, thinks, spells, calls)
	p, long := startPair(t, model.cfg), strings.Repeat("\x03", 40) // so that the prompt's end shows no marker
	expect(t, "in reasoning", p.everyWay(model.continuing("<think>"+long, thinks), 2), said{" \x02", "Yes", "", "stop", 3})
	hear := func(request fields) said {
		s, _ := p.first.hear(p.first.open(request, ""))
		return s
	}
	expect(t, "at its start", hear(model.continuing("<think>\n", thinks)), said{"\x02", "Yes", "", "stop", 3})
	expect(t, "after it", hear(model.continuing("<think></think>"+long, spells)), said{"", spells, "", "stop", 0})
	expect(t, "without any", hear(model.continuing("Well", spells)), said{"", spells, "", "stop", 0})
	expect(t, "nothing begun", hear(model.continuing("", spells)), said{"\x02", "", "", "stop", 3})
	expect(t, "a call", hear(model.continuing("Well", calls).with(withTools)), said{"", "", "now{}", "tool_calls", 0})
}

func TestHarmonyContinuesTheFinalMessage(t *testing.T) {
	const rest = " \x02<|return|>"
	model := script(t, harmonyTemplate, 0, rest)
	w := startWorker(t, model.cfg)
	strict := fields{"tools": []fields{{"type": "function", "function": fields{"name": "now", "strict": true}}}, "max_tokens": 8}
	for name, more := range map[string]fields{"free": {}, "beside a strict tool": strict} {
		got, _ := w.hear(w.open(model.continuing("Well", rest).with(more), ""))
		expect(t, name, got, said{"", " \x02", "", "stop", 0})
	}
}
