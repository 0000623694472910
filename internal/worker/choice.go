package worker

import (
	"slices"
	"strings"
	"unicode/utf8"

	"baton/internal/api"
	"baton/internal/device"
	"baton/internal/engine"
	"baton/internal/text/output"
	"baton/internal/text/tokenizer"
)

// choice turns generated tokens into what a client sees. It is the same for
// every role, streamed or not, and all of its state follows from the tokens.
type choice struct {
	request   *api.Request
	tokenizer *tokenizer.Tokenizer // nil if there is none, and then so is text
	text      *output.Text
	// unstopped withholds nothing for stop strings, so it tells where each token
	// begins. It is nil unless the reply has text offsets.
	unstopped  *output.Text
	characters int

	tokens   int
	finished bool
}

// step is what one token adds to a choice.
type step struct {
	text       string
	token      api.ScoredToken // only its id, unless log-probabilities were asked for
	finish     string
	stopReason any
}

func newChoice(r *api.Request, tok *tokenizer.Tokenizer, prompt []int32) *choice {
	c := &choice{request: r, tokenizer: tok}
	if tok == nil {
		return c
	}
	if r.Endpoint == api.Chat {
		prompt = nil // an answer starts afresh, where a completion continues its prompt
	}
	c.text = output.New(tok, prompt, output.Options{Stop: r.Stop, IncludeStop: r.IncludeStop, SkipSpecialTokens: r.SkipSpecialTokens})
	if r.LogProbs && r.Endpoint == api.Completions {
		c.unstopped = output.New(tok, prompt, output.Options{SkipSpecialTokens: r.SkipSpecialTokens})
	}
	return c
}

// advance appends a step for each token of update, up to one that ends the choice.
func (c *choice) advance(steps []step, update engine.Update) []step {
	for i := 0; i < len(update.Tokens) && !c.finished; i++ {
		next := c.decode(update.Tokens[i].ID, update.Tokens[i].Finish)
		next.token = c.score(&update.Tokens[i].Token)
		steps = append(steps, next)
		c.tokens++
		c.finished = next.finish != ""
	}
	return steps
}

func (c *choice) decode(id int32, finish engine.Finish) step {
	var s step
	// An end token is left out of the text as a stop string is.
	if c.text != nil && (finish != engine.EndToken || c.request.IncludeStop) {
		piece := c.text.Push(id)
		if piece.Stopped {
			return step{text: piece.Text, finish: api.FinishStop, stopReason: piece.Stop}
		}
		s.text = piece.Text
	}
	switch finish {
	case engine.Unfinished:
		return s
	case engine.Length:
		s.finish = api.FinishLength
	case engine.EndToken:
		s.finish = api.FinishStop
		if slices.Contains(c.request.StopTokenIDs, id) {
			s.stopReason = id
		}
	}
	if c.text != nil {
		s.text += c.text.Flush()
	}
	return s
}

func (c *choice) score(token *device.Token) api.ScoredToken {
	if !c.request.LogProbs {
		return api.ScoredToken{Candidate: api.Candidate{ID: token.ID}}
	}
	scored := api.ScoredToken{Candidate: c.candidate(token.Candidate), TextOffset: c.characters}
	for _, alternative := range token.Top() {
		scored.Alternatives = append(scored.Alternatives, c.candidate(alternative))
	}
	if c.unstopped != nil {
		c.characters += utf8.RuneCountInString(c.unstopped.Push(token.ID).Text)
	}
	return scored
}

func (c *choice) candidate(from device.Candidate) api.Candidate {
	candidate := api.Candidate{ID: from.ID, LogProb: api.LogProb(from.LogProb)}
	if c.tokenizer != nil {
		candidate.Bytes = c.tokenizer.TokenBytes(from.ID)
	}
	return candidate
}

// output joins one or more steps: one for a chunk, all for a whole answer.
func (c *choice) output(steps []step) api.Output {
	last := steps[len(steps)-1]
	out := api.Output{FinishReason: last.finish, StopReason: last.stopReason}
	var text strings.Builder
	var scored []api.ScoredToken
	for _, s := range steps {
		if c.request.Detokenize && c.text != nil {
			text.WriteString(s.text)
		} else {
			out.TokenIDs = append(out.TokenIDs, s.token.ID)
		}
		if c.request.LogProbs {
			scored = append(scored, s.token)
		}
	}
	out.Text = text.String()
	if c.request.LogProbs {
		out.LogProbs = c.request.Endpoint.LogProbs(scored)
	}
	return out
}
