package dialect

import (
	"cmp"
	"fmt"
	"net/http"
	"slices"

	"github.com/tidwall/gjson"

	"baton/internal/api"
)

// handOverFields tell the workers of other engines whom to dial. TensorRT-LLM's
// disaggregated_params is not among them: as its router does, we discard it.
var handOverFields = []string{"kv_transfer_params", "bootstrap_host", "bootstrap_port", "bootstrap_room"}

// conversationHeaders name the conversation if the body does not, in this order.
var conversationHeaders = []string{"X-Session-Id", "X-Correlation-Id", "X-Session-Affinity", "X-Multi-Turn-Session-Id"}

// Request is a client's request, checked as far as the router needs. The rest is
// for the workers to judge, since they may know fields that Baton's do not.
type Request struct {
	Endpoint  api.Endpoint
	Streaming api.Streaming
	// Conversation is the client's name for the conversation, or empty. Workers never see it.
	Conversation string
	// Choices is how many the client gets for each prompt.
	Choices int
	// Priority is from 0 to 1, and Bytes the size of the body.
	Priority float64
	Bytes    int

	body    []byte
	prompts []string // JSON; nil unless the body had several
}

// ParseRequest returns an *api.Error for a body that cannot be routed.
func ParseRequest(endpoint api.Endpoint, header http.Header, body []byte) (*Request, error) {
	if err := api.CheckJSON(body); err != nil {
		return nil, err
	}
	streaming, err := parseStreaming(body)
	if err != nil {
		return nil, err
	}
	r := &Request{Endpoint: endpoint, Streaming: streaming, Priority: api.DefaultPriority, Bytes: len(body)}
	edited := editor{json: body}
	for name, value := range gjson.ParseBytes(body).ForEach {
		if err := r.readMember(&edited, name.Str, value); err != nil {
			return nil, err
		}
	}
	if endpoint == api.Completions {
		if err := r.takePrompts(&edited); err != nil {
			return nil, err
		}
	}
	for _, name := range conversationHeaders {
		r.Conversation = cmp.Or(r.Conversation, header.Get(name))
	}
	r.body = edited.json
	return r, edited.err
}

// PeekPriority reads the priority of a body that has not been checked.
func PeekPriority(body []byte) float64 {
	if value := gjson.GetBytes(body, "priority"); value.Type == gjson.Number {
		return value.Num
	}
	return api.DefaultPriority
}

// parseStreaming checks what the context worker never sees, and so nobody else would check before prefill.
func parseStreaming(body []byte) (api.Streaming, error) {
	if usesBeams(body) { // best_of is then the beams' width, which does not stand in the way of a stream
		body = []byte(gjson.GetBytes(body, "{stream,stream_options}").Raw)
	}
	return api.ParseStreaming(body)
}

func usesBeams(body []byte) bool { return gjson.GetBytes(body, "use_beam_search").Bool() }

// readMember takes out of the body what is meant for the router, or for nobody.
func (r *Request) readMember(body *editor, name string, value gjson.Result) (err error) {
	switch {
	case name == paramsField:
		body.remove(name)
	case name == conversationField:
		body.remove(name)
		r.Conversation, err = conversationID(value)
	case name == "priority" && value.Type != gjson.Null:
		if r.Priority = value.Num; value.Type != gjson.Number || r.Priority < 0 || r.Priority > 1 {
			err = api.Invalid(name, "must be a number from 0 to 1")
		}
	case slices.Contains(handOverFields, name):
		err = api.Invalid(name, "is not for a client to set, since the router arranges the hand-over: leave it out")
	}
	return err
}

func conversationID(params gjson.Result) (string, error) {
	if params.Type == gjson.Null {
		return "", nil
	}
	if !params.IsObject() {
		return "", api.Invalid(conversationField, "must be an object with a conversation_id")
	}
	for name := range params.ForEach {
		if name.Str != "conversation_id" {
			return "", api.Invalid(conversationField+"."+api.Excerpt(name.Str, 80), "is not a known field")
		}
	}
	id := params.Get("conversation_id").Str
	if id == "" {
		return "", api.Invalid(conversationField+".conversation_id", "must be a string that is not empty")
	}
	return id, nil
}

// takePrompts unwraps a list of one prompt, and sets a longer list aside.
func (r *Request) takePrompts(body *editor) error {
	written := gjson.GetBytes(body.json, "prompt")
	prompts, choices, err := api.SplitPrompts(body.json)
	if err != nil {
		return err
	}
	r.Choices = choices
	if len(prompts) == 1 {
		if len(prompts[0].Raw) != len(written.Raw) {
			body.set("prompt", prompts[0].Raw)
		}
		return nil
	}
	for _, prompt := range prompts {
		r.prompts = append(r.prompts, prompt.Raw)
	}
	body.set("prompt", "null")
	if repeated := len(body.json) * len(prompts); repeated > api.MaxBodyBytes {
		return api.Invalid("prompt", "has %d prompts, and the other %d bytes of the request go with each, which is over %d MiB in all: split the request",
			len(prompts), len(body.json), api.MaxBodyBytes>>20)
	}
	// No worker sees the whole list, so none could refuse one prompt before another's prefill.
	_, err = api.ParseRequest(api.Completions, []byte(`{"model":"any","prompt":`+written.Raw+`}`))
	return err
}

// CheckListedIDs refuses a list in which some prompt has an id that the model
// lacks, which a worker would find only after others had been computed.
func (r *Request) CheckListedIDs(vocabulary int) error {
	for i, prompt := range r.prompts {
		for _, id := range gjson.Parse(prompt).ForEach {
			if id.Int() >= int64(vocabulary) && id.Type == gjson.Number {
				return api.Invalid(fmt.Sprintf("prompt[%d]", i), "has %d, but ids must be from 0 to %d", id.Int(), vocabulary-1)
			}
		}
	}
	return nil
}

// Prompts is how many the request has.
func (r *Request) Prompts() int { return max(len(r.prompts), 1) }

// Prompt is the request as if it had only its prompt at index.
func (r *Request) Prompt(index int) (*Prompt, error) {
	body := editor{json: r.body}
	if r.prompts != nil {
		body.set("prompt", r.prompts[index])
	}
	return &Prompt{endpoint: r.Endpoint, body: body.json}, body.err
}

// TemplateField names the field in which the request brings a chat template, or is empty.
func (r *Request) TemplateField() string {
	for _, name := range []string{"chat_template", "chat_template_kwargs.chat_template"} {
		if r.Endpoint == api.Chat && gjson.GetBytes(r.body, name).Type != gjson.Null {
			return name
		}
	}
	return ""
}

// SamplingField names the field that asks for several samples of a prompt, or is
// empty. Beams do not count: they are one sequence to a hand-over.
func (r *Request) SamplingField() string {
	for _, name := range []string{"n", "best_of"} {
		if gjson.GetBytes(r.body, name).Float() > 1 && !usesBeams(r.body) {
			return name
		}
	}
	return ""
}
