package translate

import (
	"cmp"
	"strings"

	"github.com/tidwall/gjson"

	"baton/internal/api"
)

// answer is a chat's reply, so far.
type answer struct {
	id, model string // the id has no prefix
	created   int64
	parts     []*part
	// finish is the chat's finish_reason, and stop the string that ended it, if one did.
	finish, stop string
	usage        api.Usage
}

type partKind int

const (
	reasoningPart partKind = iota
	textPart
	callPart
)

// part is a run of reasoning or of text, or one call with its arguments as text.
type part struct {
	kind         partKind
	callID, name string
	text         strings.Builder
}

// piece is more of the last part, or the start of a new one.
type piece struct {
	kind               partKind
	callID, name, text string
}

func (a *answer) last() *part { return a.parts[len(a.parts)-1] }

// isCut says that a part was ended by the token limit.
func (a *answer) isCut(index int) bool { return a.finish == "length" && index == len(a.parts)-1 }

// read takes what a whole reply or a chunk says of the answer, and returns the pieces of its content.
func (a *answer) read(reply gjson.Result) (pieces []piece) {
	if a.id == "" {
		a.id, a.model, a.created = strings.TrimPrefix(reply.Get("id").Str, "chatcmpl-"), reply.Get("model").Str, reply.Get("created").Int()
	}
	if usage := reply.Get("usage"); usage.IsObject() {
		count := func(path string) int { return int(usage.Get(path).Int()) }
		a.usage = api.NewUsage(count("prompt_tokens"), count("prompt_tokens_details.cached_tokens"), count("completion_tokens"))
		a.usage.CompletionDetails.ReasoningTokens = count("completion_tokens_details.reasoning_tokens")
	}
	if count := reply.Get("count"); count.Exists() { // from TokenizePath
		a.usage.PromptTokens = int(count.Int())
	}
	choice := reply.Get("choices.0")
	if finish := choice.Get("finish_reason").Str; finish != "" {
		a.finish, a.stop = finish, cmp.Or(choice.Get("stop_reason").Str, choice.Get("matched_stop").Str) // the second is SGLang's
	}
	said := choice.Get("delta")
	if !said.Exists() {
		said = choice.Get("message")
	}
	for kind, field := range []string{reasoningPart: "reasoning_content", textPart: "content"} {
		if text := said.Get(field).Str; text != "" {
			pieces = append(pieces, piece{kind: partKind(kind), text: text})
		}
	}
	for _, call := range said.Get("tool_calls").Array() {
		pieces = append(pieces, piece{callPart, call.Get("id").Str, call.Get("function.name").Str, call.Get("function.arguments").Str})
	}
	return pieces
}

// begins reports whether p starts a part.
func (a *answer) begins(p piece) bool {
	return len(a.parts) == 0 || a.last().kind != p.kind || p.callID != "" && p.callID != a.last().callID
}

func (a *answer) begin(p piece) {
	a.parts = append(a.parts, &part{kind: p.kind, callID: p.callID, name: p.name})
}
