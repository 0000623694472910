package worker

import (
	"slices"
	"unicode/utf8"

	"baton/internal/api"
	"baton/internal/engine"
	"baton/internal/text/output"
)

// tokensPerStep is avg_decoded_tokens_per_iter: the engine gives a choice one token in each step.
const tokensPerStep = 1

// choice turns generated tokens into what a client sees. It is the same for
// every role, streamed or not, and all of its state follows from the tokens.
type choice struct {
	speech
	index int
	text  *output.Text
	// unstopped withholds nothing for stop strings, so it tells where each token
	// begins. It is nil unless the reply has text offsets.
	unstopped  *output.Text
	characters int

	untaken       []step
	ids           []int32 // of untaken
	tokens, taken int
	logProb       float64 // of all its tokens, if the engine reports it
	last          engine.Token
	finish        string
	stopReason    any
}

// newChoice is given the characters that an echo puts before it.
func (s speech) newChoice(index int, prompt []int32, characters int) *choice {
	r := s.request
	if r.Endpoint == api.Chat {
		prompt = nil // an answer starts afresh, where a completion continues its prompt
	}
	c := &choice{speech: s, index: index, characters: characters}
	c.text = s.newText(prompt, output.Options{Stop: r.Stop, IncludeStop: r.IncludeStop, MinTokens: r.MinTokens})
	if r.LogProbs && r.Endpoint == api.Completions {
		c.unstopped = s.newText(prompt, output.Options{})
	}
	return c
}

func (c *choice) finished() bool { return c.finish != "" }

func (c *choice) push(token *engine.Token) {
	c.last, c.ids = *token, append(c.ids, token.ID)
	if c.request.PromptOnly {
		c.untaken = append(c.untaken, step{text: c.end(engine.Length)})
		return
	}
	c.tokens++
	c.logProb += float64(token.LogProb)
	c.untaken = append(c.untaken, step{text: c.decode(token), token: c.score(&token.Token, c.characters)})
	if c.unstopped != nil {
		c.characters += utf8.RuneCountInString(c.unstopped.Push(token.ID).Text)
	}
}

func (c *choice) decode(token *engine.Token) string {
	var piece output.Piece
	// An end token is left out of the text as a stop string is.
	if c.text != nil && (token.Finish != engine.EndToken || c.request.IncludeStop) {
		piece = c.text.Push(token.ID)
	}
	switch {
	case piece.Stopped:
		c.finish, c.stopReason = api.FinishStop, piece.Stop
	case token.Finish != engine.Unfinished:
		piece.Text += c.end(token.Finish)
	}
	return piece.Text
}

// end returns the text that was withheld.
func (c *choice) end(why engine.Finish) string {
	c.finish = api.FinishLength
	if why == engine.EndToken {
		c.finish = api.FinishStop
		if slices.Contains(c.request.StopTokenIDs, c.last.ID) {
			c.stopReason = c.last.ID
		}
	}
	if c.text == nil {
		return ""
	}
	return c.text.Flush()
}

// take returns what has been pushed since it was last called, the first time after echo.
func (c *choice) take(echo []step) api.Output {
	steps := c.untaken
	if c.taken == 0 {
		steps = slices.Concat(echo, steps)
	}
	out := c.join(steps)
	c.untaken, c.ids, c.taken = c.untaken[:0], c.ids[:0], c.tokens
	if c.finished() {
		out.FinishReason, out.StopReason, out.TokensPerStep = c.finish, c.stopReason, tokensPerStep
	}
	return out
}
