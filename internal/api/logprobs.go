package api

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"fmt"
	"slices"
	"strings"
	"unicode/utf8"
)

// LogProb is printed with the fewest digits that read back as the same float32.
type LogProb float32

// MarshalJSONTo writes minus infinity, which JSON lacks, as OpenAI's -9999.
func (p LogProb) MarshalJSONTo(e *jsontext.Encoder) error {
	return json.MarshalEncode(e, max(float32(p), -9999))
}

// Candidate is a token with its log-probability.
type Candidate struct {
	ID      int32
	Bytes   []byte // empty if the token has no text
	LogProb LogProb
}

// ScoredToken is a token and the likeliest tokens in its place, best first.
type ScoredToken struct {
	Candidate
	TextOffset   int // in characters, from the start of the choice's text
	Alternatives []Candidate
	Unscored     bool // it is the first of a prompt, which nothing predicts
}

// name spells a token that is not text by itself in a way that tells it from others.
func (c Candidate) name() string {
	if len(c.Bytes) == 0 {
		return fmt.Sprintf("token_id:%d", c.ID)
	}
	if utf8.Valid(c.Bytes) {
		return string(c.Bytes)
	}
	var name strings.Builder
	name.WriteString("bytes:")
	for _, b := range c.Bytes {
		fmt.Fprintf(&name, `\x%02x`, b)
	}
	return name.String()
}

// LogProbs gives tokens the shape that OpenAI uses on this endpoint.
func (e Endpoint) LogProbs(tokens []ScoredToken) any {
	if e == Chat {
		return newChatLogProbs(tokens)
	}
	return newCompletionLogProbs(tokens)
}

type chatLogProbs struct {
	Content []chatToken `json:"content"`
}

type chatToken struct {
	chatCandidate
	Alternatives []chatCandidate `json:"top_logprobs"`
}

type chatCandidate struct {
	Token   string  `json:"token"`
	LogProb LogProb `json:"logprob"`
	Bytes   []int   `json:"bytes"`
}

func newChatLogProbs(tokens []ScoredToken) chatLogProbs {
	content := make([]chatToken, len(tokens))
	for i, token := range tokens {
		content[i].chatCandidate = newChatCandidate(token.Candidate)
		for _, alternative := range token.Alternatives {
			content[i].Alternatives = append(content[i].Alternatives, newChatCandidate(alternative))
		}
	}
	return chatLogProbs{content}
}

func newChatCandidate(c Candidate) chatCandidate {
	values := make([]int, len(c.Bytes))
	for i, b := range c.Bytes {
		values[i] = int(b)
	}
	return chatCandidate{c.name(), c.LogProb, values}
}

type completionLogProbs struct {
	Tokens       []string       `json:"tokens"`
	LogProbs     []*LogProb     `json:"token_logprobs"`
	Alternatives []candidateMap `json:"top_logprobs"`
	TextOffsets  []int          `json:"text_offset"`
}

func newCompletionLogProbs(tokens []ScoredToken) completionLogProbs {
	var all completionLogProbs
	for _, token := range tokens {
		all.Tokens = append(all.Tokens, token.name())
		all.TextOffsets = append(all.TextOffsets, token.TextOffset)
		if token.Unscored {
			all.LogProbs, all.Alternatives = append(all.LogProbs, nil), append(all.Alternatives, nil)
			continue
		}
		all.LogProbs = append(all.LogProbs, new(token.LogProb))
		// On this endpoint the sampled token is always among the alternatives.
		all.Alternatives = append(all.Alternatives, append(slices.Clip(token.Alternatives), token.Candidate))
	}
	return all
}

// candidateMap is an object from token to log-probability that keeps its order.
// Of tokens with one name, only the first appears.
type candidateMap []Candidate

func (m candidateMap) MarshalJSONTo(e *jsontext.Encoder) error {
	if m == nil {
		return e.WriteToken(jsontext.Null)
	}
	if err := e.WriteToken(jsontext.BeginObject); err != nil {
		return err
	}
	var names []string
	for _, c := range m {
		name := c.name()
		if slices.Contains(names, name) {
			continue
		}
		names = append(names, name)
		if err := e.WriteToken(jsontext.String(name)); err != nil {
			return err
		}
		if err := c.LogProb.MarshalJSONTo(e); err != nil {
			return err
		}
	}
	return e.WriteToken(jsontext.EndObject)
}
