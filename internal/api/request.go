package api

import (
	"cmp"
	"encoding/json/jsontext"
	"maps"
	"strconv"

	"github.com/tidwall/gjson"
)

// DefaultPriority is that of a request which names none.
const DefaultPriority = 0.5

// Request is a checked request to either endpoint, with defaults filled in.
type Request struct {
	Endpoint Endpoint

	Prompts          []Prompt // at least one; a chat has exactly one
	AddSpecialTokens bool
	KeepLastTokens   int // truncate_prompt_tokens; 0 keeps all
	CacheSalt        string
	Conversation
	ToolUse ToolUse
	Format  Format
	// ThinkingBudget is the most tokens that a chat's reasoning may have. Nil is no limit.
	ThinkingBudget *int

	Choices    int  // n: those that are returned for each prompt
	Drawn      int  // best_of: those that are generated, at least Choices
	MaxTokens  int  // 0 is up to the worker's limit
	PromptOnly bool // max_tokens is 0: the answer is the echo alone
	MinTokens  int
	Priority   float32
	Sampling

	Stop              []string
	StopTokenIDs      []int32
	IgnoreEOS         bool
	IncludeStop       bool
	SkipSpecialTokens bool
	Detokenize        bool
	Echo              bool
	LogProbs          bool
	Alternatives      int

	Streaming     Streaming
	Disaggregated Disaggregated
}

// Prompt is IDs unless that is nil, else the Conversation for chat, else Text.
type Prompt struct {
	Field string // what errors call it
	IDs   []int32
	Text  string
}

// Conversation is what a chat template is given. It keeps the client's bytes, and so the order of keys.
type Conversation struct {
	Messages            jsontext.Value
	Tools               jsontext.Value // a list of at least one, or nil
	Documents           jsontext.Value // likewise
	TemplateArguments   jsontext.Value // chat_template_kwargs: an object, or nil
	AddGenerationPrompt bool
	ContinueFinal       bool   // the answer goes on within the last message, which is the assistant's
	ReasoningEffort     string // empty if it is left to the model
	Template            string // the request's own, if not empty
}

// ParseRequest checks all that can be checked without knowing the model.
// The request shares body, which must not change. Its errors are of type *Error.
func ParseRequest(endpoint Endpoint, body []byte) (*Request, error) {
	object, err := ParseObject(body)
	if err != nil {
		return nil, err
	}
	r := &Request{
		Endpoint:          endpoint,
		AddSpecialTokens:  endpoint == Completions, // a chat template writes its own
		Conversation:      Conversation{AddGenerationPrompt: true},
		ToolUse:           ToolUse{Choice: ToolChoiceAuto},
		Choices:           1,
		Priority:          DefaultPriority,
		Sampling:          Sampling{Temperature: 1, TopP: 1, RepetitionPenalty: 1},
		SkipSpecialTokens: true,
		Detokenize:        true,
		Disaggregated:     Disaggregated{Type: ContextAndGeneration},
	}
	if err := r.read(object); err != nil {
		return nil, err
	}
	if r.Drawn == 0 {
		r.Drawn = r.Choices
	}
	if err := r.checkTogether(object); err != nil {
		return nil, err
	}
	return r, nil
}

func (r *Request) read(body Object) error {
	fields := r.schema()
	for name, raw := range body.Members() {
		if r.Endpoint == Chat && r.readLong(name, raw) {
			continue
		}
		if err := fields.readMember(field{}, name, gjson.ParseBytes(raw)); err != nil {
			return err
		}
	}
	if err := r.settleContinuation(body); err != nil {
		return err
	}
	if r.Messages == nil || r.Disaggregated.Type == GenerationOnly { // whose first worker has read them
		return nil
	}
	return objects(new(jsontext.Value), checkMessage)(field{"messages", gjson.ParseBytes(r.Messages)})
}

// ScoresPrompt says whether the answer has the log-probabilities of the prompt's tokens.
func (r *Request) ScoresPrompt() bool { return r.Endpoint == Completions && r.Echo && r.LogProbs }

func (r *Request) schema() schema {
	s := schema{
		"model":               text(new(string)), // a worker has one model, and answers to any name
		"user":                text(new(string)),
		"conversation_params": readConversationID,

		"add_special_tokens":     boolean(&r.AddSpecialTokens),
		"truncate_prompt_tokens": count(&r.KeepLastTokens, 1),
		"cache_salt":             someText(&r.CacheSalt),

		"n":          integer(&r.Choices, 1, MaxChoices),
		"best_of":    integer(&r.Drawn, 1, MaxChoices),
		"max_tokens": r.readMaxTokens,
		"min_tokens": count(&r.MinTokens, 0),
		"priority":   between(&r.Priority, 0, 1),

		"response_format":            r.Format.read,
		"stop":                       r.readStop,
		"stop_token_ids":             tokenIDs(&r.StopTokenIDs),
		"ignore_eos":                 boolean(&r.IgnoreEOS),
		"include_stop_str_in_output": boolean(&r.IncludeStop),
		"skip_special_tokens":        boolean(&r.SkipSpecialTokens),
		"echo":                       boolean(&r.Echo),
		// In TensorRT-LLM too, this acts only on tokenizers that have no tokenizer.json.
		"spaces_between_special_tokens": boolean(new(bool)),

		"thinking_token_budget": r.readThinkingBudget,

		"stream":               boolean(&r.Streaming.Enabled),
		"stream_options":       r.Streaming.readOptions,
		"disaggregated_params": r.Disaggregated.read,
	}
	maps.Copy(s, r.samplingSchema())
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
		"prompt":     r.readPrompts,
		"detokenize": boolean(&r.Detokenize),
		"logprobs": func(f field) error {
			r.LogProbs = true
			return integer(&r.Alternatives, 0, MaxAlternatives)(f)
		},
	}
}

// checkTogether holds the rules that span fields.
func (r *Request) checkTogether(body Object) error {
	switch {
	case body.Get("model").Type == gjson.Null:
		return Invalid("model", "is required; any name will do, and GET %s gives the real one", ModelsPath)
	case r.Prompts == nil && r.Endpoint == Chat:
		return Invalid("messages", "is required")
	case r.Prompts == nil:
		return Invalid("prompt", "is required")
	case len(r.Prompts) > 1 && r.Disaggregated.Type != ContextAndGeneration:
		return Invalid("prompt", "must be one prompt in a %s request: send one request for each", r.Disaggregated.Type)
	case r.Drawn < r.Choices:
		return Invalid("best_of", "is %d, but must be at least n, which is %d", r.Drawn, r.Choices)
	case r.PromptOnly && !r.Echo:
		return Invalid("max_tokens", "is 0, but must be from 1 up unless echo is true")
	case r.MinTokens > r.MaxTokens && (r.MaxTokens > 0 || r.PromptOnly):
		return Invalid("min_tokens", "is %d, but must be at most max_tokens, which is %d", r.MinTokens, r.MaxTokens)
	case r.Alternatives > 0 && !r.LogProbs:
		return Invalid("top_logprobs", "needs logprobs to be true")
	case len(r.StopTokenIDs) > MaxStopTokens:
		return Invalid("stop_token_ids", "has %d entries, limit is %d", len(r.StopTokenIDs), MaxStopTokens)
	case r.Streaming.Enabled && r.Disaggregated.Type == ContextOnly:
		return Invalid("stream", "must be false in a %s request, since chunks cannot carry the hand-over", ContextOnly)
	}
	return cmp.Or(checkSequences(len(r.Prompts), r.Drawn), r.ToolUse.check(), r.Streaming.check(r.Choices, r.Drawn))
}

// readMaxTokens serves both of chat's names for the limit.
func (r *Request) readMaxTokens(f field) error {
	earlier, lowest := r.MaxTokens, 1
	if r.Endpoint == Completions {
		lowest = 0
	}
	if err := count(&r.MaxTokens, lowest)(f); err != nil {
		return err
	}
	if earlier != 0 && earlier != r.MaxTokens {
		return Invalid(f.name, "max_tokens and max_completion_tokens differ: send only one of them")
	}
	r.PromptOnly = r.MaxTokens == 0
	return nil
}

// readThinkingBudget takes -1 for no limit.
func (r *Request) readThinkingBudget(f field) error {
	var tokens int
	if err := count(&tokens, -1)(f); err != nil || tokens < 0 {
		return err
	}
	if r.Endpoint != Chat {
		return Invalid(f.name, "is only for a chat, whose reasoning is set apart: leave it out, or use %s", Chat)
	}
	r.ThinkingBudget = &tokens
	return nil
}

// readConversationID only checks: the id is for routers.
func readConversationID(f field) error {
	var id string
	if err := (schema{"conversation_id": someText(&id)}).read(f); err != nil || id != "" {
		return err
	}
	return Invalid(f.name+".conversation_id", "is required")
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
