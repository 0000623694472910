package chat

import (
	"errors"
	"strings"
	"unicode"

	"github.com/ardanlabs/jinja"
)

// cutMark follows the last message's text through a template, and so shows where that text ends. Its
// space survives only if the template keeps the white space after a text. transformers works alike.
const cutMark = "BATON_MESSAGE_GOES_ON "

// executeOpen is execute, up to the end of the last message's content.
func executeOpen(template *jinja.Template, variables map[string]jinja.Value) (string, error) {
	messages := variables["messages"].AsList().Items
	last := messages[len(messages)-1]
	text := textOf(member(last, "content"))
	last.AsDict().Set("content", jinja.NewString(text+cutMark))
	prompt, err := execute(template, variables)
	if err != nil {
		return "", err
	}
	end := strings.LastIndex(prompt, strings.TrimSpace(cutMark))
	switch {
	case end < 0 || !strings.Contains(prompt[:end], strings.TrimSpace(text)):
		return "", errors.New("continue_final_message asks to go on with a text that this model's chat template rewrites or leaves out: send it without reasoning or other markup")
	case strings.HasPrefix(prompt[end:], cutMark):
		return prompt[:end], nil
	}
	return strings.TrimRightFunc(prompt[:end], unicode.IsSpace), nil
}
