package worker

import (
	"slices"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/device"
	"baton/internal/engine"
)

// These bound the memory that one request can take outside the KV cache.
const (
	maxChoiceTokens   = 1 << 24 // prompt tokens times choices
	maxEchoedLogProbs = 1 << 22
)

// check refuses what this worker's model or options rule out.
func (j *job) check() error {
	s, r := j.service, j.request
	// Only the first worker queues and renders a request. Baton's router has a queue with priorities of its own.
	first := j.resume == nil && r.Disaggregated.Type != api.GenerationOnly
	switch i := slices.IndexFunc(r.StopTokenIDs, s.lacksToken); {
	case i >= 0:
		return api.Invalid("stop_token_ids", "has %d, but ids must be from 0 to %d", r.StopTokenIDs[i], s.model.Config.Vocabulary-1)
	case first && !j.routed && r.Priority != api.DefaultPriority && s.cfg.Scheduler.WaitingQueuePolicy != config.QueuePriority:
		return api.Invalid("priority", "this worker serves requests in order of arrival: leave it out, or set scheduler_config.waiting_queue_policy to %s", config.QueuePriority)
	case first && r.Template != "" && !s.cfg.AllowRequestChatTemplate:
		return errOwnTemplate
	}
	return s.language.check(r)
}

func (s *service) lacksToken(id int32) bool { return id < 0 || int(id) >= s.model.Config.Vocabulary }

func checkSize(r *api.Request, field string, promptTokens int) error {
	if promptTokens*r.Drawn > maxChoiceTokens {
		return api.Invalid(field, "%d prompt tokens times %d choices is over the limit of %d: split the request", promptTokens, r.Drawn, maxChoiceTokens)
	}
	if echoed := promptTokens * r.Choices * (1 + r.Alternatives); r.ScoresPrompt() && echoed > maxEchoedLogProbs {
		return api.Invalid("echo", "would repeat %d log-probabilities, limit is %d: lower n or logprobs, or split the request", echoed, maxEchoedLogProbs)
	}
	return nil
}

// describeWork restates a request in the engine's terms, but for its prompt and its role.
func (s *service) describeWork(r *api.Request, seed uint64) engine.Request {
	work := engine.Request{
		Choices: r.Drawn, MaxTokens: r.MaxTokens, MinTokens: r.MinTokens, EndTokens: r.StopTokenIDs,
		Sampling: describeSampling(r, seed), ScorePrompt: r.ScoresPrompt(),
		CacheSalt: r.CacheSalt, Priority: float64(r.Priority),
	}
	switch {
	case r.PromptOnly: // the engine always samples a token, which nobody sees
		work.MaxTokens, work.EndTokens = 1, nil
	case !r.IgnoreEOS:
		work.EndTokens = slices.Concat(r.StopTokenIDs, s.model.Config.EndTokens)
		// Many fine-tunes keep the base model's config, and name their own end token only here.
		if tok := s.language.tokenizer; tok != nil {
			if id, ok := tok.EOS(); ok {
				work.EndTokens = append(work.EndTokens, id)
			}
		}
		if r.Endpoint == api.Chat {
			work.EndTokens = append(work.EndTokens, s.language.syntax.EndTokens...)
		}
	}
	return work
}

func describeSampling(r *api.Request, seed uint64) device.Sampling {
	how := device.Sampling{
		Temperature: r.Temperature, TopK: r.TopK, TopP: max(r.TopP, r.TopPMin), MinP: r.MinP, Seed: seed,
		Penalties: device.Penalties{Repetition: r.RepetitionPenalty, Presence: r.PresencePenalty, Frequency: r.FrequencyPenalty},
		LogProbs:  r.LogProbs || r.Drawn > r.Choices, Alternatives: r.Alternatives,
	}
	if r.Seed != nil {
		how.Seed = *r.Seed
	}
	for _, bias := range r.Bias {
		how.Bias = append(how.Bias, device.Bias(bias))
	}
	return how
}
