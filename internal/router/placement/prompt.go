package placement

import (
	"encoding/json/jsontext"
	"hash/fnv"
	"math"
	"slices"
	"strings"
	"unicode/utf8"

	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/blockhash"
	"baton/internal/router/policy"
)

const (
	// maxTextBytes is the most text that the router renders, tokenizes or hashes
	// for one request: about half a million tokens.
	maxTextBytes = 2 << 20
	// bytesPerToken is usual for English, and sizes a prompt that is not tokenized.
	bytesPerToken = 4
	// usualAnswerTokens stands in for an answer's length, which nobody knows beforehand.
	usualAnswerTokens = 256
	// openingTokens and openingMessages are what tells one chat from another.
	openingTokens, openingMessages = 256, 2
)

// prompt is what routing needs of a body. It refuses nothing: a field that makes
// no sense here is left for the worker to judge, which may be of another kind.
type prompt struct {
	fields       map[string]gjson.Result
	chat         bool
	salt         string
	answerTokens int // of all choices

	ids     []int32 // nil until known
	sentIDs bool    // by the client
	tried   bool    // to tokenize
	hashed  []policy.Blocks
}

func (r *Request) prompt() *prompt {
	if r.read == nil {
		if !r.Object.IsZero() {
			r.Body = r.Object.Bytes()
		}
		r.read = readPrompt(r.Endpoint, r.Body)
	}
	if len(r.PromptIDs) > 0 && !slices.Equal(r.PromptIDs, r.read.ids) {
		r.read.ids, r.read.hashed = r.PromptIDs, nil
	}
	return r.read
}

func readPrompt(endpoint api.Endpoint, body []byte) *prompt {
	p := &prompt{fields: gjson.ParseBytes(body).Map(), chat: endpoint == api.Chat}
	p.salt = p.fields["cache_salt"].Str
	limit := p.count("max_tokens", p.count("max_completion_tokens", usualAnswerTokens))
	choices := max(p.count("n", 1), p.count("best_of", 1))
	p.answerTokens = min(limit, usualAnswerTokens) * min(choices, api.MaxChoices)

	if only := p.fields["prompt"].Get("0"); p.fields["prompt"].IsArray() && only.Type != gjson.Number {
		p.fields["prompt"] = only // a list of one
	}
	if ids := p.givenIDs(); ids != nil {
		p.ids, p.sentIDs = ids[max(len(ids)-p.keep(), 0):], true
	}
	return p
}

func (p *prompt) givenIDs() (ids []int32) {
	if packed, _ := api.UnpackIDs(p.fields["prompt_token_ids_b64"].Str); len(packed) > 0 {
		return packed
	}
	list := p.fields["prompt"]
	if p.chat {
		list = p.fields["prompt_token_ids"]
	}
	if !list.IsArray() {
		return nil
	}
	for _, id := range list.ForEach {
		ids = append(ids, int32(id.Num))
	}
	return ids
}

func (p *prompt) count(name string, otherwise int) int {
	if value := p.fields[name]; value.Type == gjson.Number && value.Num >= 1 {
		return int(min(value.Num, math.MaxInt32))
	}
	return otherwise
}

func (p *prompt) flag(name string, otherwise bool) bool {
	if value := p.fields[name]; value.IsBool() {
		return value.Bool()
	}
	return otherwise
}

// raw is a field as a worker gives it to the template, for which an empty list is none.
func (p *prompt) raw(name string) jsontext.Value {
	if field := p.fields[name]; !field.IsArray() || field.Get("0").Exists() {
		return jsontext.Value(field.Raw)
	}
	return nil
}

// keep is how many of the prompt's last tokens a worker will use.
func (p *prompt) keep() int { return p.count("truncate_prompt_tokens", math.MaxInt32) }

func (p *prompt) tokenize(l *language, r *Request) {
	if p.ids != nil || p.tried || l == nil {
		return
	}
	p.tried = true
	if ids := l.encode(p, r.Entered); len(ids) > 0 {
		p.ids, p.hashed = ids, nil
	}
}

// textBytes is the size of all that goes into the prompt.
func (p *prompt) textBytes() (size int) {
	if !p.chat {
		return len(p.fields["prompt"].Str)
	}
	for _, name := range []string{"messages", "tools", "documents", "chat_template_kwargs"} {
		size += len(p.fields[name].Raw)
	}
	return size
}

// tokens is the number of ids, or an estimate of it.
func (p *prompt) tokens() int {
	if p.ids != nil {
		return len(p.ids)
	}
	return min(p.textBytes()/bytesPerToken+1, p.keep())
}

// length is the number of ids if the client sent ids, and else of characters.
func (p *prompt) length() int {
	if p.sentIDs {
		return len(p.ids)
	}
	return max(utf8.RuneCountInString(p.plainText()), 1)
}

// plainText is the prompt without a template. That of a chat grows with each turn.
func (p *prompt) plainText() string {
	if !p.chat {
		return p.fields["prompt"].Str
	}
	var text strings.Builder
	for _, message := range p.fields["messages"].ForEach {
		text.WriteString(message.Get("role").Str + ":" + message.Get("content").String() + "\n")
	}
	return text.String()
}

// opening names a chat by how it starts.
func (p *prompt) opening() uint64 {
	if !p.chat {
		return 0
	}
	sum, seen := fnv.New64a(), 0
	for _, message := range p.fields["messages"].ForEach {
		if seen++; seen > openingMessages {
			break
		}
		_, _ = sum.Write([]byte(message.Get("content").String() + "\x00")) // it cannot fail
	}
	return sum.Sum64() ^ blockhash.Block(0, p.ids[:min(len(p.ids), openingTokens)], p.salt)
}

// blocks hashes the prompt once for each block size among the workers.
func (p *prompt) blocks(size int) policy.Blocks {
	for _, b := range p.hashed {
		if b.Size == size {
			return b
		}
	}
	b := policy.NewBlocks(p.ids, size, p.salt)
	p.hashed = append(p.hashed, b)
	return b
}
