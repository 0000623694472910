package worker

import (
	"slices"

	"github.com/tidwall/gjson"
	"github.com/tidwall/sjson"

	"baton/internal/api"
	"baton/internal/engine/grammar"
	"baton/internal/text/reply"
)

// grammar is nil if the model may write anything.
func (s *shape) grammar() *grammar.Expr {
	content := formatGrammar(s.format)
	switch {
	case s.format.Kind == api.StructuralTagFormat, content == nil && !s.enforcesCalls():
		return content
	case s.syntax.Harmony():
		return s.harmony(content)
	case s.opening == reply.InContent:
		return s.answer(content)
	}
	reasoning := grammar.Sequence(grammar.Until(s.syntax.Section.Close), grammar.Repeat(grammar.Literal("\n"), 0, 2))
	if s.opening == reply.Fresh {
		reasoning = grammar.Optional(grammar.Sequence(grammar.Literal(s.syntax.Section.Open), reasoning))
	}
	return grammar.Sequence(reasoning, s.answer(content))
}

// answer is what follows any reasoning.
func (s *shape) answer(content *grammar.Expr) *grammar.Expr {
	switch trigger := s.syntax.Form.Trigger; {
	case len(s.functions) == 0:
		return content
	case s.use.Forced():
		return s.calls()
	case content != nil:
		return grammar.Choice(content, s.calls())
	case trigger == "" && s.midText: // the next word has its space, or the text was complete
		return grammar.Choice(grammar.Regex("tools", `(\s*[^{\s][\s\S]*)?`), s.calls())
	case trigger == "":
		return grammar.Choice(grammar.Regex("tools", `[^{\s][\s\S]*`), s.calls())
	default:
		return grammar.Sequence(grammar.Text(trigger), grammar.Optional(s.calls()))
	}
}

// harmony is reasoning, perhaps a word to the user, and then the answer or one call.
func (s *shape) harmony(content *grammar.Expr) *grammar.Expr {
	const author = reply.Start + "assistant"
	rest := grammar.Sequence(grammar.Until(reply.End), grammar.Literal(author))
	message := func(channel string) *grammar.Expr {
		return grammar.Optional(grammar.Sequence(grammar.Literal(reply.Channel+channel+reply.Message), rest))
	}
	before := []*grammar.Expr{grammar.Optional(grammar.Literal(author)), message("analysis")}
	if s.opening == reply.InContent && content != nil && !s.use.Forced() {
		return content
	} else if s.opening != reply.Fresh {
		before = []*grammar.Expr{rest}
	}
	if s.use.Forced() {
		return grammar.Sequence(append(before, s.calls())...)
	}
	if content == nil {
		before, content = append(before, message("commentary")), grammar.Text()
	}
	last := grammar.Sequence(
		grammar.Literal(reply.Channel+"final"), grammar.Optional(grammar.Literal(" "+reply.Constrain+"json")), grammar.Literal(reply.Message), content)
	if len(s.functions) > 0 {
		last = grammar.Choice(last, s.calls())
	}
	messages := grammar.Sequence(append(before, last)...)
	if s.opening == reply.InContent { // the message that the prompt has begun may be the last
		return grammar.Choice(content, messages)
	}
	return messages
}

// calls is a list of calls in the model's Form.
func (s *shape) calls() *grammar.Expr {
	form := s.syntax.Form
	choices := make([]*grammar.Expr, len(s.functions))
	for i, f := range s.functions {
		schema := []byte(`{"type":"object"}`)
		if f.Strict || s.use.Forced() {
			schema = argumentsSchema(f.Parameters)
		}
		choices[i] = grammar.Sequence(grammar.Literal(f.Name+form.BeforeArguments), grammar.JSON(f.Field+".parameters", schema))
	}
	call := grammar.Sequence(grammar.Literal(form.BeforeName), grammar.Choice(choices...), grammar.Literal(form.AfterArguments))
	if !s.single() && !s.syntax.Harmony() { // whose turn ends with a call
		call = grammar.Sequence(call, grammar.Repeat(grammar.Sequence(grammar.Literal(form.Between), call), 0, grammar.Unbounded))
	}
	return grammar.Sequence(grammar.Literal(form.Open), call, grammar.Literal(form.Close))
}

// argumentsSchema admits only objects. Unless the schema says that there may be others, it also
// admits only the parameters that it lists: JSON Schema would let a model make up more without end.
func argumentsSchema(parameters []byte) []byte {
	if parameters == nil {
		parameters = []byte(`{"properties":{}}`)
	}
	members := gjson.ParseBytes(parameters).Map()
	listed := members["properties"].Map()
	closed := members["properties"].IsObject() &&
		!slices.ContainsFunc(members["required"].Array(), func(name gjson.Result) bool { return !listed[name.Str].Exists() }) &&
		!slices.ContainsFunc(openers, func(keyword string) bool { return members[keyword].Exists() })
	// These fail only on JSON that is not valid, and the request's was checked.
	parameters, _ = sjson.SetBytes(parameters, "type", "object")
	if closed {
		parameters, _ = sjson.SetBytes(parameters, "additionalProperties", false)
	}
	return parameters
}

// openers are the keywords by which a schema may allow or need properties that it does not list.
var openers = []string{
	"additionalProperties", "patternProperties", "unevaluatedProperties", "minProperties",
	"$ref", "allOf", "anyOf", "oneOf", "if", "dependencies", "dependentRequired", "dependentSchemas",
}
