package worker

import (
	"strings"
	"unicode/utf8"

	"baton/internal/api"
	"baton/internal/device"
	"baton/internal/text/output"
	"baton/internal/text/reply"
	"baton/internal/text/tokenizer"
)

// speech is how one request wants tokens shown.
type speech struct {
	request   *api.Request
	tokenizer *tokenizer.Tokenizer // nil if there is none, and then so is all text
}

func (j *job) speech() speech { return speech{j.request, j.service.language.tokenizer} }

// step is what one token adds to a choice.
type step struct {
	reply.Delta
	token *api.ScoredToken // only its id, unless log-probabilities were asked for; nil for text alone
}

// echo is the steps that repeat the prompt, and the characters in them. They are
// made from the ids, which are all that a generation worker gets.
func (s speech) echo(prompt []int32, scores []device.Token) (steps []step, characters int) {
	switch {
	case !s.request.Echo:
		return nil, 0
	case s.request.Endpoint == api.Chat:
		return []step{{Delta: reply.Delta{Content: s.request.Continued()}}}, 0
	}
	text := s.newText(nil, output.Options{})
	for i, id := range prompt {
		token := &device.Token{Candidate: device.Candidate{ID: id}}
		if i > 0 && scores != nil {
			token = &scores[i-1]
		}
		next := step{token: s.score(token, characters)}
		next.token.Unscored = i == 0
		if text != nil {
			next.Content = text.Push(id).Text
		}
		steps, characters = append(steps, next), characters+utf8.RuneCountInString(next.Content)
	}
	return steps, characters
}

func (s speech) newText(prompt []int32, options output.Options) *output.Text {
	if s.tokenizer == nil {
		return nil
	}
	options.SkipSpecialTokens = s.request.SkipSpecialTokens
	return output.New(s.tokenizer, prompt, options)
}

func (s speech) score(token *device.Token, textOffset int) *api.ScoredToken {
	if !s.request.LogProbs {
		return &api.ScoredToken{Candidate: api.Candidate{ID: token.ID}}
	}
	scored := &api.ScoredToken{Candidate: s.candidate(token.Candidate), TextOffset: textOffset}
	for _, alternative := range token.Top() {
		scored.Alternatives = append(scored.Alternatives, s.candidate(alternative))
	}
	return scored
}

func (s speech) candidate(from device.Candidate) api.Candidate {
	candidate := api.Candidate{ID: from.ID, LogProb: api.LogProb(from.LogProb)}
	if s.tokenizer != nil {
		candidate.Bytes = s.tokenizer.TokenBytes(from.ID)
	}
	return candidate
}

// join makes one output of steps: a few for a chunk, all for a whole answer.
func (s speech) join(steps []step) (out api.Output, calls []reply.Call) {
	asText := s.request.Detokenize && s.tokenizer != nil
	var text, reasoning strings.Builder
	var scored []api.ScoredToken
	for _, next := range steps {
		if asText {
			text.WriteString(next.Content)
			reasoning.WriteString(next.Reasoning)
			calls = append(calls, next.Calls...)
		}
		if next.token != nil && !asText {
			out.TokenIDs = append(out.TokenIDs, next.token.ID)
		}
		if next.token != nil && s.request.LogProbs {
			scored = append(scored, *next.token)
		}
	}
	out.Text, out.Reasoning = text.String(), reasoning.String()
	if s.request.LogProbs {
		out.LogProbs = s.request.Endpoint.LogProbs(scored)
	}
	return out, reply.Join(calls)
}
