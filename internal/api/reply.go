package api

// The finish reasons that Baton's workers give.
const (
	FinishStop      = "stop"
	FinishLength    = "length"
	FinishToolCalls = "tool_calls"
)

// Reply is what every part of one response has in common.
type Reply struct {
	Endpoint Endpoint
	ID       string
	Created  int64 // Unix seconds
	Model    string
}

// Output is a whole choice, or the part of it that one chunk carries.
type Output struct {
	Index         int // prompt*n + choice
	Text          string
	Reasoning     string // chat only, as are Calls
	Calls         []ToolCall
	TokenIDs      []int32   // completions only, in place of Text
	LogProbs      any       // from Endpoint.LogProbs, or raw JSON, or nil
	FinishReason  string    // empty until the end
	StopReason    any       // the stop string or token id that matched, or nil
	TokensPerStep float64   // avg_decoded_tokens_per_iter; zero leaves it out
	HandOver      *HandOver // only in the answer to a context_only request
}

// ToolCall is a whole call, or a part of one. Only the first part has ID and Name.
type ToolCall struct {
	Index               int
	ID, Name, Arguments string
}

// Usage counts a request's tokens.
type Usage struct {
	PromptTokens     int `json:"prompt_tokens"`
	CompletionTokens int `json:"completion_tokens"`
	TotalTokens      int `json:"total_tokens"`
	Details          struct {
		CachedTokens int `json:"cached_tokens"`
	} `json:"prompt_tokens_details"`
	CompletionDetails struct {
		ReasoningTokens int `json:"reasoning_tokens"`
	} `json:"completion_tokens_details,omitzero"`
}

// NewUsage fills in the total.
func NewUsage(promptTokens, cachedTokens, completionTokens int) Usage {
	u := Usage{PromptTokens: promptTokens, CompletionTokens: completionTokens, TotalTokens: promptTokens + completionTokens}
	u.Details.CachedTokens = cachedTokens
	return u
}

// Plus is the usage of two prompts together.
func (u Usage) Plus(other Usage) Usage {
	sum := NewUsage(u.PromptTokens+other.PromptTokens, u.Details.CachedTokens+other.Details.CachedTokens, u.CompletionTokens+other.CompletionTokens)
	sum.CompletionDetails.ReasoningTokens = u.CompletionDetails.ReasoningTokens + other.CompletionDetails.ReasoningTokens
	return sum
}

// response is an unstreamed answer or a chunk, of either endpoint.
type response struct {
	ID        string   `json:"id"`
	Object    string   `json:"object"`
	Created   int64    `json:"created"`
	Model     string   `json:"model"`
	Choices   []choice `json:"choices"`
	Usage     *Usage   `json:"usage,omitzero"`
	PromptIDs []int32  `json:"prompt_token_ids,omitzero"`
	PackedIDs string   `json:"prompt_token_ids_b64,omitzero"`
}

type choice struct {
	Index         int       `json:"index"`
	Text          *string   `json:"text,omitzero"`
	TokenIDs      []int32   `json:"token_ids,omitzero"`
	Message       *message  `json:"message,omitzero"`
	Delta         *delta    `json:"delta,omitzero"`
	LogProbs      any       `json:"logprobs"`
	FinishReason  *string   `json:"finish_reason"`
	StopReason    any       `json:"stop_reason"`
	TokensPerStep float64   `json:"avg_decoded_tokens_per_iter,omitzero"`
	HandOver      *HandOver `json:"disaggregated_params,omitzero"`
}

// Answer is the body of an unstreamed response.
func (r Reply) Answer(outs []Output, usage Usage) any { return r.answer(outs, usage) }

// ContextAnswer is the body of the response to a context_only request. With
// packed, the prompt's ids go in prompt_token_ids_b64.
func (r Reply) ContextAnswer(outs []Output, usage Usage, promptIDs []int32, packed bool) any {
	answer := r.answer(outs, usage)
	if packed {
		answer.PackedIDs = PackIDs(promptIDs)
	} else {
		answer.PromptIDs = promptIDs
	}
	return answer
}

func (r Reply) answer(outs []Output, usage Usage) response {
	choices := make([]choice, len(outs))
	for i, out := range outs {
		choices[i] = r.choice(out)
		if r.Endpoint == Chat {
			choices[i].Message = wholeMessage(&out)
		}
	}
	return r.response("chat.completion", &usage, choices)
}

func (r Reply) response(chatObject string, usage *Usage, choices []choice) response {
	object := "text_completion"
	if r.Endpoint == Chat {
		object = chatObject
	}
	return response{ID: r.ID, Object: object, Created: r.Created, Model: r.Model, Choices: choices, Usage: usage}
}

// choice leaves chat's text to the caller, which knows if it is a message or a delta.
func (r Reply) choice(out Output) choice {
	c := choice{
		Index: out.Index, LogProbs: out.LogProbs, FinishReason: nullIfEmpty(out.FinishReason), StopReason: out.StopReason,
		TokensPerStep: out.TokensPerStep, HandOver: out.HandOver,
	}
	if r.Endpoint == Completions {
		c.Text, c.TokenIDs = &out.Text, out.TokenIDs
	}
	return c
}

// ModelList is the body of GET /v1/models.
func ModelList(name string, created int64) any {
	type model struct {
		ID      string `json:"id"`
		Object  string `json:"object"`
		Created int64  `json:"created"`
		OwnedBy string `json:"owned_by"`
	}
	return struct {
		Object string  `json:"object"`
		Data   []model `json:"data"`
	}{"list", []model{{name, "model", created, "baton"}}}
}
