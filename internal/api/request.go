package api

import (
	"encoding/json/jsontext"
	"maps"
	"math"
	"strconv"

	"github.com/tidwall/gjson"
)

// Request is a checked request to either endpoint, with defaults filled in.
type Request struct {
	Endpoint Endpoint

	// The prompt is PromptIDs unless that is nil, else Messages for chat, else PromptText.
	PromptIDs           []int32
	PromptText          string
	Messages            jsontext.Value
	TemplateArguments   jsontext.Value // chat_template_kwargs: an object, or nil
	AddGenerationPrompt bool
	AddSpecialTokens    bool

	MaxTokens    int // 0 is up to the worker's limit
	Temperature  float32
	TopK         int
	TopP         float32
	Seed         *uint64
	LogProbs     bool
	Alternatives int

	Stop              []string
	StopTokenIDs      []int32
	IgnoreEOS         bool
	IncludeStop       bool
	SkipSpecialTokens bool
	Detokenize        bool

	Streaming     Streaming
	Disaggregated Disaggregated
}

// ParseRequest checks all that can be checked without knowing the model.
// Its errors are of type *Error.
func ParseRequest(endpoint Endpoint, body []byte) (*Request, error) {
	if err := CheckJSON(body); err != nil {
		return nil, err
	}
	r := &Request{
		Endpoint:            endpoint,
		AddGenerationPrompt: true,
		AddSpecialTokens:    endpoint == Completions, // a chat template writes its own
		Temperature:         1,
		TopP:                1,
		SkipSpecialTokens:   true,
		Detokenize:          true,
		Disaggregated:       Disaggregated{Type: ContextAndGeneration},
	}
	root := field{Result: gjson.ParseBytes(body)}
	if err := r.schema().read(root); err != nil {
		return nil, err
	}
	if err := r.checkTogether(root); err != nil {
		return nil, err
	}
	return r, nil
}

// PromptField names the field that the prompt came from.
func (r *Request) PromptField() string {
	switch {
	case r.Endpoint == Completions:
		return "prompt"
	case r.PromptIDs != nil:
		return "prompt_token_ids"
	}
	return "messages"
}

func (r *Request) schema() schema {
	s := schema{
		"model": text(new(string)), // a worker has one model, and answers to any name
		"user":  text(new(string)),

		"max_tokens":  r.readMaxTokens,
		"temperature": number(&r.Temperature, 0, math.MaxFloat32, "a number from 0 up"),
		"top_k":       count(&r.TopK, 0),
		"top_p":       number(&r.TopP, math.SmallestNonzeroFloat32, 1, "a number above 0 and at most 1"),
		"seed":        r.readSeed,

		"stop":                       r.readStop,
		"stop_token_ids":             tokenIDs(&r.StopTokenIDs),
		"ignore_eos":                 boolean(&r.IgnoreEOS),
		"include_stop_str_in_output": boolean(&r.IncludeStop),
		"skip_special_tokens":        boolean(&r.SkipSpecialTokens),
		"add_special_tokens":         boolean(&r.AddSpecialTokens),

		"stream":               boolean(&r.Streaming.Enabled),
		"stream_options":       r.Streaming.readOptions,
		"disaggregated_params": r.Disaggregated.read,
	}
	maps.Copy(s, unsupportedOnBoth)
	if r.Endpoint == Chat {
		maps.Copy(s, r.chatSchema())
		maps.Copy(s, unsupportedOnChat)
	} else {
		maps.Copy(s, r.completionsSchema())
		maps.Copy(s, unsupportedOnCompletions)
	}
	return s
}

func (r *Request) completionsSchema() schema {
	return schema{
		"prompt":     r.readPrompt,
		"detokenize": boolean(&r.Detokenize),
		"logprobs": func(f field) error {
			r.LogProbs = true
			return integer(&r.Alternatives, 0, MaxAlternatives)(f)
		},
	}
}

func (r *Request) chatSchema() schema {
	return schema{
		"messages":              r.readMessages,
		"prompt_token_ids":      tokenIDs(&r.PromptIDs),
		"chat_template_kwargs":  rawObject(&r.TemplateArguments),
		"add_generation_prompt": boolean(&r.AddGenerationPrompt),
		"max_completion_tokens": r.readMaxTokens,
		"logprobs":              boolean(&r.LogProbs),
		"top_logprobs":          integer(&r.Alternatives, 0, MaxAlternatives),
	}
}

// checkTogether holds the rules that span fields.
func (r *Request) checkTogether(root field) error {
	switch {
	case root.Get("model").Type == gjson.Null:
		return Invalid("model", "is required; any name will do, and GET %s gives the real one", ModelsPath)
	case root.Get(r.PromptField()).Type == gjson.Null:
		return Invalid(r.PromptField(), "is required")
	case r.PromptIDs != nil && len(r.PromptIDs) == 0:
		return Invalid(r.PromptField(), "is empty, but needs at least one token")
	case r.Alternatives > 0 && !r.LogProbs:
		return Invalid("top_logprobs", "needs logprobs to be true")
	case len(r.StopTokenIDs) > MaxStopTokens:
		return Invalid("stop_token_ids", "has %d entries, limit is %d", len(r.StopTokenIDs), MaxStopTokens)
	case r.Streaming.Enabled && r.Disaggregated.Type == ContextOnly:
		return Invalid("stream", "must be false in a %s request, since chunks cannot carry the hand-over", ContextOnly)
	}
	return r.Streaming.check()
}

func (r *Request) readPrompt(f field) error {
	prompt, err := SinglePrompt(f.Result)
	if err != nil {
		return err
	}
	f.Result = prompt
	switch {
	case f.Type == gjson.String:
		return text(&r.PromptText)(f)
	case f.IsArray():
		return tokenIDs(&r.PromptIDs)(f)
	}
	return f.want("a string or a list of token ids")
}

// SinglePrompt unwraps a list that holds one prompt, and refuses one that holds several.
func SinglePrompt(prompt gjson.Result) (gjson.Result, error) {
	if !prompt.IsArray() {
		return prompt, nil
	}
	first := prompt.Get("0")
	if first.Type != gjson.String && !first.IsArray() {
		return prompt, nil
	}
	if prompt.Get("1").Exists() {
		return prompt, Invalid("prompt", "a list of several prompts is not supported yet: send one request for each")
	}
	return first, nil
}

// readMessages leaves what is in each message to the chat template's checks.
func (r *Request) readMessages(f field) error {
	if !f.IsArray() {
		return f.want("a list of messages")
	}
	r.Messages = jsontext.Value(f.Raw)
	return nil
}

// readMaxTokens serves both of chat's names for the limit.
func (r *Request) readMaxTokens(f field) error {
	earlier := r.MaxTokens
	if err := count(&r.MaxTokens, 1)(f); err != nil {
		return err
	}
	if earlier != 0 && earlier != r.MaxTokens {
		return Invalid(f.name, "max_tokens and max_completion_tokens differ: send only one of them")
	}
	return nil
}

// readSeed takes any 64 bits, signed or not.
func (r *Request) readSeed(f field) error {
	seed, err := strconv.ParseUint(f.Raw, 10, 64)
	if err != nil {
		signed, ok := wholeNumber(f.Result)
		if !ok {
			return f.want("a 64-bit integer")
		}
		seed = uint64(signed)
	}
	r.Seed = &seed
	return nil
}

func (r *Request) readStop(f field) error {
	if f.Type == gjson.String {
		return r.addStop(f)
	}
	if !f.IsArray() {
		return f.want("a string or a list of strings")
	}
	for _, value := range f.ForEach {
		if len(r.Stop) == MaxStopStrings {
			return Invalid(f.name, "has more strings than the limit of %d", MaxStopStrings)
		}
		if err := r.addStop(f.element(len(r.Stop), value)); err != nil {
			return err
		}
	}
	return nil
}

func (r *Request) addStop(f field) error {
	if f.Type != gjson.String || f.Str == "" || len(f.Str) > MaxStopBytes {
		return f.want("a string of 1 to " + strconv.Itoa(MaxStopBytes) + " bytes")
	}
	r.Stop = append(r.Stop, f.Str)
	return nil
}
