package worker

import (
	"cmp"
	"context"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/engine"
	"baton/internal/text/reply"
)

// shape is what one chat request allows its model to write. Like all of a request's state,
// it follows from the request and the prompt's ids, so every worker arrives at the same.
type shape struct {
	syntax    *reply.Syntax
	use       *api.ToolUse
	functions []api.Function // that may be called
	format    api.Format
	opening   reply.Opening
	midText   bool // the answer goes on from words of the client's
}

// setShape gives a run its grammar and the options of its parsers, if it needs them.
func (j *job) setShape(ctx context.Context, r *run) error {
	request, syntax := j.request, j.service.language.syntax
	if request.Endpoint != api.Chat {
		return j.constrain(ctx, &r.work, "response_format", formatGrammar(request.Format))
	}
	s := shape{syntax: syntax, use: &request.ToolUse, format: request.Format, opening: syntax.Opening(r.work.Prompt)}
	if request.ContinueFinal {
		s.opening, s.midText = syntax.Continuing(s.opening, request.Continued())
	}
	if syntax.Tools != reply.None {
		s.functions = s.use.Callable()
	}
	if err := s.check(); err != nil {
		return err
	}
	if len(s.functions) > 0 || s.opening != reply.InContent || syntax.Harmony() {
		r.parsing = s.parserOptions(!request.SkipSpecialTokens)
	}
	field := "response_format"
	if s.enforcesCalls() {
		field = "tools"
	}
	if err := j.constrain(ctx, &r.work, field, s.grammar()); err != nil {
		return err
	}
	return j.limitReasoning(&r.work, &s)
}

const budgetField = "thinking_token_budget"

// limitReasoning holds work to the request's budget. A model that does not reason keeps any.
func (j *job) limitReasoning(work *engine.Request, s *shape) error {
	switch {
	case j.request.ThinkingBudget == nil:
		return nil
	case j.service.cfg.ReasoningParser == reply.None:
		return api.Invalid(budgetField, "limits reasoning, but this worker parses none: leave it out, or start the workers without reasoning_parser: none")
	case s.format.Kind == api.StructuralTagFormat:
		return api.Invalid(budgetField, "limits reasoning, but a structural_tag describes the whole answer: leave one of them out")
	}
	if budget := s.syntax.NewBudget(*j.request.ThinkingBudget, s.opening, len(s.functions) > 0); budget != nil {
		work.Structure = cmp.Or(work.Structure, &engine.Structure{})
		work.Structure.Dictate = budget.Next
	}
	return nil
}

func (s *shape) check() error {
	switch field := s.enforcer(); {
	case field == "":
	case s.syntax.Tools == reply.None:
		return api.Invalid(field, "asks for calls to be enforced, but this worker parses none: leave it out, or start the workers without tool_parser: none")
	case s.format.Kind == api.StructuralTagFormat:
		return api.Invalid(field, "asks for calls to be enforced, but a structural_tag describes the whole answer: leave one of them out")
	}
	for _, f := range s.functions {
		if !f.Strict && !s.use.Forced() {
			continue
		}
		if kind := gjson.GetBytes(f.Parameters, "type"); kind.Exists() && kind.Str != "object" {
			return api.Invalid(f.Field+".parameters.type", `must be "object", since a call's arguments are one`)
		}
	}
	return nil
}

// enforcer is the field that asks for calls to be enforced, if one does.
func (s *shape) enforcer() string {
	if s.use.Forced() {
		return "tool_choice"
	}
	for _, f := range s.use.Callable() {
		if f.Strict {
			return f.Field + ".strict"
		}
	}
	return ""
}

// enforcesCalls is true too where the content is constrained, since that grammar has to make room for calls.
func (s *shape) enforcesCalls() bool {
	return len(s.functions) > 0 && (s.enforcer() != "" || s.format.Kind != api.FreeText && s.format.Kind != api.StructuralTagFormat)
}

func (s *shape) single() bool { return s.use.SingleCall || s.use.Choice == api.ToolChoiceNamed }

func (s *shape) parserOptions(spellMarks bool) *reply.Options {
	options := &reply.Options{Opening: s.opening, MidText: s.midText, Tools: reply.Tools{}, Enforced: s.enforcesCalls(), SingleCall: s.single(), SpellMarks: spellMarks}
	for _, f := range s.functions {
		options.Tools[f.Name] = f.Parameters
	}
	return options
}
