package engine

import (
	"fmt"

	"baton/internal/device"
	"baton/internal/engine/scheduler"
	"baton/internal/transfer"
)

// Request is a prompt and how to continue it.
type Request struct {
	Prompt []int32
	// MaxTokens is cut to what max_seq_len leaves. Zero is as many as fit.
	MaxTokens int
	EndTokens []int32
	Sampling  device.Sampling // the engine sets Position

	// HoldAs makes this a context request. It stops after one token and, unless
	// that is an end token, holds the prompt's KV under this ticket.
	HoldAs *transfer.Ticket
	// FetchFrom makes this a generation request, which takes the prompt's KV and
	// the first token from that hold, or else computes them again.
	FetchFrom *transfer.Handle
}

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
	// handed over is not held to max_num_tokens.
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

// outputRoom is the output that a sequence has memory for from the start. Longer
// outputs double it, so that a request without max_tokens costs little.
const outputRoom = 1024

// newSequence checks r, and refuses at once what could never fit.
func (e *Engine) newSequence(r *Request) (*scheduler.Sequence, error) {
	if err := e.checkPrompt(r); err != nil {
		return nil, err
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
		return nil, &RequestError{Field: "max_tokens", TooLong: true, Message: fmt.Sprintf(
			"the prompt is %d tokens and max_tokens is %d, but the KV cache holds %d: lower max_tokens to %d, or enlarge the cache in kv_cache_config",
			prompt, r.MaxTokens, e.limits.CacheTokens, fitting)}
	}
	return &scheduler.Sequence{
		Tokens:    append(make([]int32, 0, prompt+min(output, outputRoom)), r.Prompt...),
		MaxLength: prompt + output,
		EndTokens: r.EndTokens,
		Sampling:  r.Sampling,
		Remote:    r.FetchFrom != nil,
		KeepKV:    r.HoldAs != nil,
	}, nil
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
	case length > e.limits.MaxPromptTokens && r.FetchFrom == nil:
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
