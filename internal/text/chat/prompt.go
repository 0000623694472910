package chat

import (
	"encoding/json/jsontext"
	"fmt"
	"strings"

	"github.com/ardanlabs/jinja"

	"baton/internal/text/tokenizer"
)

// Prompt is a conversation that is ready to be tokenized.
type Prompt struct {
	Text string
	// pieces, if there are any, is Text in parts that are tokenized one by one.
	pieces []piece
}

// piece is one special token, or text in which none is looked for.
type piece struct {
	text    string
	special bool
}

// Encode returns the prompt's ids, cut as by Tokenizer.EncodeLast.
func (p Prompt) Encode(tok *tokenizer.Tokenizer, addSpecialTokens bool, limit int) []int32 {
	if p.pieces == nil {
		return tok.EncodeLast(p.Text, addSpecialTokens, limit)
	}
	ids := tok.Encode("", addSpecialTokens)
	for _, next := range p.pieces {
		if next.special {
			ids = append(ids, tok.Encode(next.text, false)...)
		} else {
			ids = tok.AppendPlain(ids, next.text)
		}
	}
	return ids[max(len(ids)-limit, 0):]
}

// Prompt is the prompt of a request. It is Render, but for what a template cannot do by itself:
// see adapt. For gpt-oss it is harmony. Any error is a fault in the input, worded for the client.
func (t *Template) Prompt(in Input) (Prompt, error) {
	if t.plain == nil {
		return renderHarmony(in.withoutForbiddenTools())
	}
	in, err := in.withoutForbiddenTools().withEffort(t.source)
	if err == nil {
		in, err = t.adapt(in)
	}
	if err != nil {
		return Prompt{}, err
	}
	text, err := t.Render(in)
	return Prompt{Text: text}, err
}

// withoutForbiddenTools hides tools that the model may not call, since nothing else would keep it from trying.
func (in Input) withoutForbiddenTools() Input {
	if in.ToolChoice == "none" {
		in.Tools = nil
	}
	return in
}

// withEffort gives reasoning_effort to a template in the variable that its text has for it.
func (in Input) withEffort(template string) (Input, error) {
	thinks := jinja.NewBool(in.ReasoningEffort != "none")
	switch has := func(text string) bool { return strings.Contains(template, text) }; {
	case in.ReasoningEffort == "":
	case has("reasoning_effort"):
		in.variable = variable{"reasoning_effort", jinja.NewString(in.ReasoningEffort)}
	case has("enable_thinking"):
		in.variable = variable{"enable_thinking", thinks}
	case has("thinking is defined"):
		in.variable = variable{"thinking", thinks}
	case in.ReasoningEffort != "none" || has("<think>"):
		return in, fmt.Errorf("reasoning_effort is %q, but this model's chat template has no setting for reasoning: leave it out", in.ReasoningEffort)
	}
	return in, nil
}

// variable is one more for the template, which chat_template_kwargs beats.
type variable struct {
	name  string
	value jinja.Value
}

func quote(text string) string {
	quoted, _ := jsontext.AppendQuote(nil, text) // it mends what is not UTF-8
	return string(quoted)
}
