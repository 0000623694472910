package worker

import (
	"context"

	"baton/internal/api"
	"baton/internal/engine"
)

func (j *job) answerWhole(ctx context.Context) error {
	var steps []step
	for !j.choice.finished {
		update, err := j.next(ctx)
		if err != nil {
			return err
		}
		steps = j.choice.advance(steps, update)
	}
	return j.to.Answer(j.reply().Answer([]api.Output{j.choice.output(steps)}, j.usage(len(steps))))
}

// answerInChunks sends a chunk for each token, even one that adds no text, so
// that a stream's chunks do not depend on how the tokens were batched.
func (j *job) answerInChunks(ctx context.Context) error {
	chunks := api.NewChunks(j.to, j.reply(), j.request.Streaming)
	var steps []step
	for !j.choice.finished {
		update, err := j.next(ctx)
		if err != nil {
			return err
		}
		sent := j.choice.tokens
		steps = j.choice.advance(steps[:0], update)
		for i := range steps {
			if err := chunks.Add(j.choice.output(steps[i:i+1]), j.usage(sent+i+1)); err != nil {
				return err
			}
		}
		if j.choice.finished {
			if err := chunks.End(j.usage(j.choice.tokens)); err != nil {
				return err
			}
		}
		if err := j.to.Flush(); err != nil {
			return err
		}
	}
	return nil
}

// next waits for tokens. With the first, it learns where the prompt's KV came from.
func (j *job) next(ctx context.Context) (engine.Update, error) {
	// Tokens may be waiting every time, and then Next would not look at ctx.
	if err := ctx.Err(); err != nil {
		return engine.Update{}, err
	}
	update, err := j.stream.Next(ctx)
	if err != nil || j.choice.tokens > 0 {
		return update, err
	}
	j.cachedTokens = j.stream.CachedTokens()
	if j.work.FetchFrom != nil {
		outcome := api.HandOverRecomputed
		if j.stream.HandedOver() {
			outcome = api.HandOverReceived
		}
		j.to.Header().Set(api.HandOverHeader, outcome)
	}
	return update, nil
}

func (j *job) reply() api.Reply {
	return api.Reply{Endpoint: j.request.Endpoint, ID: j.entry.ID, Created: j.entry.Time.Unix(), Model: j.service.name}
}

// usage bills the prompt as the context worker saw it, if a router says how that was.
func (j *job) usage(completionTokens int) api.Usage {
	if relayed := j.request.Disaggregated.ContextUsage; relayed != nil && j.work.FetchFrom != nil {
		return api.NewUsage(relayed.PromptTokens, relayed.Details.CachedTokens, completionTokens)
	}
	return api.NewUsage(len(j.work.Prompt), j.cachedTokens, completionTokens)
}
