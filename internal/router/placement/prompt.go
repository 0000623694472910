package placement

import (
	"bytes"
	"encoding/json/jsontext"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"baton/internal/api"
)

const (
	// maxTextBytes is the most text that the router renders or tokenizes
	// for one request: about half a million tokens.
	maxTextBytes = 2 << 20
	// bytesPerToken is usual for English, and sizes a prompt that is not tokenized.
	bytesPerToken = 4
	// usualAnswerTokens stands in for an answer's length, which nobody knows beforehand.
	usualAnswerTokens = 256

	// generatePath is SGLang's own route.
	generatePath = "/generate"
)

// chatFields are those that a template reads, in the order in which their text usually comes.
var chatFields = []string{"chat_template_kwargs", "tools", "documents", "messages"}

// prompt is what routing needs of a body. It refuses nothing: a field that makes no sense here is
// left for the worker to judge, which may be of another kind. A long field is read only on demand.
type prompt struct {
	body         api.Object
	chat         bool
	written      []byte // the JSON of a text that is not a chat, or of the ids that the client sent
	salt         string
	answerTokens int // of all choices

	ids     []int32 // nil until known
	sentIDs bool    // by the client
	tried   bool    // to tokenize
	hashed  []view  // without matches
}

func (r *Request) prompt() *prompt {
	if r.read == nil {
		r.read = readPrompt(r.Endpoint, r.Object)
	}
	if len(r.PromptIDs) > 0 && !slices.Equal(r.PromptIDs, r.read.ids) {
		r.read.ids, r.read.hashed = r.PromptIDs, nil
	}
	return r.read
}

func readPrompt(endpoint api.Endpoint, body api.Object) *prompt {
	p := &prompt{body: body, chat: endpoint == api.Chat, salt: body.Get("cache_salt").Str}
	limit := p.count("max_tokens", p.count("max_completion_tokens", usualAnswerTokens))
	switch endpoint {
	case api.Chat:
		p.written = body.Raw("prompt_token_ids")
	case api.Completions:
		p.written = first(body.Raw("prompt"))
	case generatePath:
		if p.written = first(body.Raw("input_ids")); !isList(p.written) {
			p.written = first(body.Raw("text"))
		}
		limit = countIn(body.Get("sampling_params").Get("max_new_tokens"), limit)
	}
	choices := max(p.count("n", 1), p.count("best_of", 1))
	p.answerTokens = min(limit, usualAnswerTokens) * min(choices, api.MaxChoices)
	p.sentIDs = isList(p.written)
	if packed, _ := api.UnpackIDs(body.Get("prompt_token_ids_b64").Str); len(packed) > 0 {
		p.ids, p.sentIDs = p.kept(packed), true
	}
	return p
}

func (p *prompt) readIDs() {
	if p.ids == nil && p.sentIDs {
		p.ids = p.kept(parseIDs(p.written))
	}
}

// keep is how many of the prompt's last tokens a worker will use.
func (p *prompt) keep() int { return p.count("truncate_prompt_tokens", math.MaxInt32) }

func (p *prompt) kept(ids []int32) []int32 { return ids[max(len(ids)-p.keep(), 0):] }

func (p *prompt) tokenize(l *language, r *Request) {
	if p.readIDs(); p.ids != nil || p.tried || l == nil {
		return
	}
	p.tried = true
	if ids := l.encode(p, r.Entered); len(ids) > 0 {
		p.ids, p.hashed = ids, nil
	}
}

// parts is the JSON of all that goes into the prompt.
func (p *prompt) parts() (parts [][]byte) {
	if !p.chat || isList(p.written) {
		return [][]byte{p.written}
	}
	for _, name := range chatFields {
		parts = append(parts, p.body.Raw(name))
	}
	return parts
}

func (p *prompt) textBytes() (size int) {
	for _, part := range p.parts() {
		size += len(part)
	}
	return size
}

// tokens is the number of ids, or an estimate of it.
func (p *prompt) tokens() int {
	switch {
	case p.ids != nil:
		return len(p.ids)
	case p.sentIDs:
		return min(bytes.Count(p.written, []byte(","))+1, p.keep())
	}
	return min(p.textBytes()/bytesPerToken+1, p.keep())
}

// length is the number of ids if the client sent ids, and else of characters.
func (p *prompt) length() int {
	if p.sentIDs {
		return p.tokens()
	}
	return max(utf8.RuneCountInString(p.plainText()), 1)
}

// plainText is the prompt without a template. That of a chat grows with each turn.
func (p *prompt) plainText() string {
	if !p.chat {
		text, _ := jsontext.AppendUnquote(make([]byte, 0, len(p.written)), p.written) // empty, if it is not a string
		return string(text)
	}
	var text strings.Builder
	for _, message := range p.body.Get("messages").ForEach {
		text.WriteString(message.Get("role").Str + ":" + message.Get("content").String() + "\n")
	}
	return text.String()
}
