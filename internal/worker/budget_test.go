package worker

import (
	"strings"
	"testing"

	"baton/internal/config"
)

// The scripted model would go on reasoning where the budget dictates, and then gives its answer.
func TestABudgetEndsTheReasoningHoweverItIsServed(t *testing.T) {
	const (
		opens, goesOn = "<think>\x02\x03\x04Yes", "\x02Yes"
		object        = "<think>\x02\x03\x04{}"
		split         = "<think>\x02€\x04{}" // the budget ends within a character
	)
	budget := func(tokens int) fields { return fields{"thinking_token_budget": tokens} }
	model, asJSON := script(t, thinkingTemplate, 0, opens, goesOn, object, split), fields{"response_format": fields{"type": "json_object"}}
	p, opened := startPair(t, model.cfg), fields{"chat_template_kwargs": fields{"opening": "<think>"}}
	expect(t, "spent", p.everyWay(model.asking(opens).with(budget(2)), 1), said{"\x02\x03", "Yes", "", "stop", 4})
	expect(t, "the first token", p.everyWay(model.asking(goesOn).with(opened).with(budget(0)), 3), said{"", "Yes", "", "stop", 1})
	expect(t, "before a format", p.everyWay(model.asking(object).with(asJSON).with(budget(2)), 3), said{"\x02\x03", "{}", "", "stop", 4})

	hear := func(request fields) said {
		s, _ := p.first.hear(p.first.open(request, ""))
		s.ReasoningTokens = 0
		return s
	}
	expect(t, "a whole character", hear(model.asking(split).with(asJSON).with(budget(2))), said{"\x02€", "{}", "", "stop", 0})
	expect(t, "no limit", hear(model.asking(opens).with(budget(-1))), said{Reasoning: "\x02\x03\x04Yes", Finish: "stop"})
	expect(t, "no reasoning", hear(model.asking(goesOn).with(budget(0))), said{Content: goesOn, Finish: "stop"})
	p.first.expectRefusal(model.asking(opens).with(budget(2)).with(formatted(`{"type":"structural_tag","format":{"type":"any_text"}}`)), budgetField, "structural_tag")
	p.first.expectRefusal(budget(2).with(fields{"prompt": "Hi"}), budgetField, "chat")
	startWith(t, func(cfg *config.Worker) { cfg.ReasoningParser = "none" }).expectRefusal(chatting("Hi").with(budget(2)), budgetField, "reasoning_parser")
}

// After the budget the script is out of step, so only the dictated header and the grammar lead to the call.
func TestABudgetLeadsHarmonyOutOfItsAnalysis(t *testing.T) {
	endless := "<|channel|>analysis<|message|>" + strings.Repeat("\x02", 150)
	model := script(t, harmonyTemplate, 0, endless)
	named := fields{"thinking_token_budget": 2, "max_tokens": 140, "tool_choice": fields{"function": fields{"name": "now"}}}
	got := startPair(t, model.cfg).everyWay(model.asking(endless).with(withTools).with(named), 29)
	expect(t, "reasoning", got.Reasoning, "\x02\x02")
	expect(t, "the call in "+got.Calls, strings.HasPrefix(got.Calls, "now{") && got.Content == "", true)
}
