package worker

import (
	"slices"
	"unicode/utf8"

	"baton/internal/api"
	"baton/internal/engine"
	"baton/internal/text/output"
	"baton/internal/text/reply"
)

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
	parsing    *parsing // nil if all text is content

	untaken          []step
	ids              []int32 // of untaken
	untakenReasoning int     // tokens of untaken
	tokens, taken    int
	accepted         int     // of tokens, those that were drafted and took no step
	logProb          float64 // of all its tokens, if the engine reports it
	last             engine.Token
	finish           string
	stopReason       any
}

// newChoice is given the characters that an echo puts before it. The choice must be closed.
func (j *job) newChoice(of *run, index, characters int) *choice {
	r, prompt, syntax := j.request, of.work.Prompt, j.service.language.syntax
	if r.Endpoint == api.Chat && !r.ContinueFinal {
		prompt = nil // an answer starts afresh, where a completion continues its prompt
	}
	c := &choice{speech: j.speech(), index: index, characters: characters}
	options := output.Options{Stop: r.Stop, IncludeStop: r.IncludeStop, MinTokens: r.MinTokens}
	if of.parsing != nil {
		c.parsing = &parsing{parser: syntax.NewParser(*of.parsing), replyID: j.entry.ID, shortIDs: syntax.Tools == "mistral"}
		options.Marks = syntax.Marks
	}
	c.text = c.newText(prompt, options)
	if r.LogProbs && r.Endpoint == api.Completions {
		c.unstopped = c.newText(prompt, output.Options{})
	}
	return c
}

func (c *choice) close() {
	if c.parsing != nil {
		c.parsing.parser.Close()
	}
}

func (c *choice) finished() bool { return c.finish != "" }

func (c *choice) push(token *engine.Token) {
	c.last, c.ids = *token, append(c.ids, token.ID)
	if c.request.PromptOnly {
		c.untaken = append(c.untaken, step{Delta: reply.Delta{Content: c.end(engine.Length)}})
		return
	}
	if c.tokens++; token.Accepted {
		c.accepted++
	}
	c.logProb += float64(token.LogProb)
	next := step{reply.Delta{Content: c.decode(token)}, c.score(&token.Token, c.characters)}
	if c.parsing != nil {
		next.Delta = c.parse(next.Content)
	}
	c.untaken = append(c.untaken, next)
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

// tokensPerStep is avg_decoded_tokens_per_iter.
func (c *choice) tokensPerStep() float64 {
	steps := c.tokens - c.accepted
	if c.last.Accepted { // a stop string has cut off the token that counts its step
		steps++
	}
	return float64(max(c.tokens, 1)) / float64(max(steps, 1))
}

// take returns what has been pushed since it was last called, the first time after echo.
func (c *choice) take(echo []step) api.Output {
	steps := c.untaken
	if c.taken == 0 {
		steps = slices.Concat(echo, steps)
	}
	out, calls := c.join(steps)
	out.Calls = c.wireCalls(calls)
	c.untaken, c.ids, c.taken = c.untaken[:0], c.ids[:0], c.tokens
	c.untakenReasoning = 0
	if c.finished() {
		out.FinishReason, out.StopReason, out.TokensPerStep = c.finish, c.stopReason, c.tokensPerStep()
	}
	return out
}
