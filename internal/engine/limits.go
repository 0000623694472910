package engine

import (
	"cmp"
	"fmt"
)

// MaxChoices is the most choices that a request may have.
const MaxChoices = 128

// maxSaltBytes keeps a salt cheap to hash, which happens while the engine is locked.
const maxSaltBytes = 1024

// RequestError is a request that the engine can never serve.
type RequestError struct {
	Field   string
	Message string
	TooLong bool
}

func (e *RequestError) Error() string { return e.Message }

// Limits are the largest requests that an engine takes, in tokens.
type Limits struct {
	MaxSeqLen   int // prompt plus output
	CacheTokens int
	// MaxPromptTokens bounds a prompt that is to be computed here. One that is
	// handed over or resumed is not held to max_num_tokens.
	MaxPromptTokens int
}

func newLimits(options Options, cacheTokens int) Limits {
	limits := Limits{MaxSeqLen: options.MaxSeqLen, CacheTokens: cacheTokens, MaxPromptTokens: min(options.MaxSeqLen-1, cacheTokens)}
	if !options.ChunkedPrefill {
		limits.MaxPromptTokens = min(limits.MaxPromptTokens, options.MaxNumTokens)
	}
	return limits
}

// Limits returns the engine's limits.
func (e *Engine) Limits() Limits { return e.limits }

// Check returns any *RequestError that Submit would, and starts nothing.
func (e *Engine) Check(r Request) error {
	_, err := e.outputLimit(&r)
	return err
}

// outputLimit is the most tokens that a choice gets. What could never be served is refused at once.
func (e *Engine) outputLimit(r *Request) (int, error) {
	if err := cmp.Or(e.checkPrompt(r), e.checkOptions(r)); err != nil {
		return 0, err
	}
	prompt := len(r.Prompt)
	allowed := e.limits.MaxSeqLen - prompt
	fitting := e.limits.CacheTokens + 1 - prompt // the last token needs no KV
	output := min(r.MaxTokens, allowed)
	switch {
	case r.HoldAs != nil:
		output = 1
	case r.MaxTokens <= 0:
		output = min(allowed, fitting)
	case output > fitting:
		return 0, &RequestError{Field: "max_tokens", TooLong: true, Message: fmt.Sprintf(
			"the prompt is %d tokens and max_tokens is %d, but the KV cache holds %d: lower max_tokens to %d, or enlarge the cache in kv_cache_config",
			prompt, r.MaxTokens, e.limits.CacheTokens, fitting)}
	}
	if r.Resume != nil {
		return output, e.checkReplays(r, output)
	}
	return output, nil
}

func (e *Engine) checkOptions(r *Request) error {
	outside := func(field string, id int32) error {
		return &RequestError{Field: field, Message: fmt.Sprintf("%d is not a token: ids must be from 0 to %d", id, e.model.Config.Vocabulary-1)}
	}
	for _, bias := range r.Sampling.Bias {
		if !e.inVocabulary(bias.ID) {
			return outside("logit_bias", bias.ID)
		}
	}
	switch {
	case r.Choices > MaxChoices:
		return &RequestError{Field: "n", Message: fmt.Sprintf("%d choices were asked for, limit is %d", r.Choices, MaxChoices)}
	case len(r.CacheSalt) > maxSaltBytes:
		return &RequestError{Field: "cache_salt", Message: fmt.Sprintf("it is %d bytes, limit is %d: shorten it", len(r.CacheSalt), maxSaltBytes)}
	case r.FakeFirst != nil && !e.inVocabulary(*r.FakeFirst):
		return outside("disaggregated_params.first_gen_tokens", *r.FakeFirst)
	case r.FakeFirst != nil && r.ScorePrompt:
		return &RequestError{Field: "echo", Message: "the generation-only benchmark never reads the prompt, so it cannot score it: leave out echo or logprobs"}
	}
	return nil
}

func (e *Engine) checkPrompt(r *Request) error {
	tooLong := func(limit int, remedy string) error {
		return &RequestError{Field: "prompt", TooLong: true,
			Message: fmt.Sprintf("the prompt is %d tokens, limit is %d: shorten it, or %s", len(r.Prompt), limit, remedy)}
	}
	switch length := len(r.Prompt); {
	case length == 0:
		return &RequestError{Field: "prompt", Message: "the prompt is empty: send at least one token"}
	case length >= e.model.Config.MaxPositions && e.limits.MaxSeqLen == e.model.Config.MaxPositions:
		return tooLong(e.limits.MaxSeqLen-1, fmt.Sprintf("use a model with more than %d positions for prompt and output", e.limits.MaxSeqLen))
	case length >= e.limits.MaxSeqLen:
		return tooLong(e.limits.MaxSeqLen-1, fmt.Sprintf("raise --max_seq_len, which is %d for prompt and output", e.limits.MaxSeqLen))
	case length > e.limits.CacheTokens:
		return tooLong(e.limits.CacheTokens, "enlarge the KV cache in kv_cache_config (max_tokens, free_gpu_memory_fraction)")
	case length > e.limits.MaxPromptTokens && !r.remote() && r.Resume == nil:
		return tooLong(e.limits.MaxPromptTokens, "raise --max_num_tokens, or set enable_chunked_prefill")
	}
	for i, id := range r.Prompt {
		if !e.inVocabulary(id) {
			return &RequestError{Field: "prompt", Message: fmt.Sprintf(
				"token %d of the prompt is %d: ids must be from 0 to %d", i, id, e.model.Config.Vocabulary-1)}
		}
	}
	return nil
}

func (e *Engine) inVocabulary(id int32) bool { return id >= 0 && int(id) < e.model.Config.Vocabulary }
