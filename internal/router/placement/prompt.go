package placement

import (
	"bytes"
	"encoding/json/jsontext"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/cespare/xxhash/v2"
	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/blockhash"
	"baton/internal/router/policy"
)

const (
	// maxTextBytes is the most text that the router renders or tokenizes
	// for one request: about half a million tokens.
	maxTextBytes = 2 << 20
	// bytesPerToken is usual for English, and sizes a prompt that is not tokenized.
	bytesPerToken = 4
	// usualAnswerTokens stands in for an answer's length, which nobody knows beforehand.
	usualAnswerTokens = 256
	// openingTokens and openingMessages are what tells one chat from another.
	openingTokens, openingMessages = 256, 2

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

// isList reports whether some JSON is an array with something in it.
func isList(raw []byte) bool { return bytes.HasPrefix(raw, []byte("[")) && firstElement(raw) != ']' }

func firstElement(list []byte) byte { return bytes.TrimLeft(list[1:], " \t\r\n")[0] }

// first takes the first prompt of a list of them.
func first(raw []byte) []byte {
	if isList(raw) && (firstElement(raw) == '"' || firstElement(raw) == '[') {
		return []byte(gjson.GetBytes(raw, "0").Raw)
	}
	return raw
}

func (p *prompt) readIDs() {
	if p.ids == nil && p.sentIDs {
		p.ids = p.kept(parseIDs(p.written))
	}
}

// parseIDs reads a JSON list of ids. Whatever else is in it gives ids that match nothing.
func parseIDs(list []byte) []int32 {
	ids := make([]int32, 0, bytes.Count(list, []byte(","))+1)
	id, sign := int32(0), int32(1)
	for _, c := range list {
		if digit := c - '0'; digit <= 9 {
			id = id*10 + int32(digit)
		} else if c == ',' {
			ids, id, sign = append(ids, sign*id), 0, 1
		} else if c == '-' {
			sign = -1
		}
	}
	return append(ids, sign*id)
}

func (p *prompt) count(name string, otherwise int) int { return countIn(p.body.Get(name), otherwise) }

func countIn(value gjson.Result, otherwise int) int {
	if value.Type == gjson.Number && value.Num >= 1 {
		return int(min(value.Num, math.MaxInt32))
	}
	return otherwise
}

func (p *prompt) flag(name string, otherwise bool) bool {
	if value := p.body.Get(name); value.IsBool() {
		return value.Bool()
	}
	return otherwise
}

// raw is a field as a worker gives it to the template, for which an empty list is none.
func (p *prompt) raw(name string) jsontext.Value {
	if field := p.body.Raw(name); isList(field) || !bytes.HasPrefix(field, []byte("[")) {
		return field
	}
	return nil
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

// opening names a chat by how it starts.
func (p *prompt) opening() uint64 {
	if !p.chat {
		return 0
	}
	sum, seen := xxhash.New(), 0
	for _, message := range p.body.Get("messages").ForEach {
		_, _ = sum.WriteString(message.Get("content").Raw) // it cannot fail
		if seen++; seen == openingMessages {
			break
		}
	}
	return sum.Sum64() ^ blockhash.Block(0, p.ids[:min(len(p.ids), openingTokens)], p.salt)
}

// blocks hashes the prompt once for each naming among the workers.
func (p *prompt) blocks(n naming, known *adapters) (b policy.Blocks) {
	if i := slices.IndexFunc(p.hashed, func(v view) bool { return v.naming == n }); i >= 0 {
		return p.hashed[i].blocks
	}
	switch model := p.body.Get("model").Str; n.method() {
	case byBlockKey:
		b = policy.NewBlocks(p.ids, n.size(), p.salt)
	case byRunningHash:
		b = policy.NewRunningBlocks(p.ids, n.size(), blockhash.Start(known.named(model), p.salt))
	default:
		b = policy.NewTextBlocks(blockhash.Start(model, p.salt), p.tokens(), p.parts()...)
	}
	p.hashed = append(p.hashed, view{naming: n, blocks: b})
	return b
}
