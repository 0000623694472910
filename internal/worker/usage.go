package worker

import "baton/internal/api"

// spent counts generated tokens.
type spent struct{ all, reasoning int }

// add counts those of a choice that it has not yet given out.
func (s *spent) add(c *choice) {
	s.all += c.tokens - c.taken
	s.reasoning += c.untakenReasoning
}

func (j *job) usage(tokens spent) api.Usage {
	prompt, cached := j.billedPrompt()
	usage := api.NewUsage(prompt, cached, tokens.all)
	// TensorRT-LLM's router refuses an answer with a field that it does not know.
	if j.routed || j.request.Disaggregated.Type == api.ContextAndGeneration {
		usage.CompletionDetails.ReasoningTokens = tokens.reasoning
	}
	return usage
}

// billedPrompt is the prompt's tokens as the first worker saw them, if a router says how that was.
func (j *job) billedPrompt() (tokens, cached int) {
	if j.resume != nil {
		return len(j.resume.Prompt), j.resume.CachedTokens
	}
	if params := &j.request.Disaggregated; params.ContextUsage != nil && params.Type == api.GenerationOnly {
		return params.ContextUsage.PromptTokens, params.ContextUsage.Details.CachedTokens
	}
	for _, r := range j.runs {
		tokens, cached = tokens+len(r.work.Prompt), cached+r.cachedTokens
	}
	return tokens, cached
}
