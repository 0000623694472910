package dialect

import (
	"errors"
	"fmt"

	"github.com/tidwall/gjson"

	"baton/internal/api"
)

const (
	paramsField    = "disaggregated_params"
	promptIDsField = "prompt_token_ids"
	contextFirst   = "0" // schedule_style
)

// Request is a client's request, checked as far as the router needs. The rest is
// for the workers to judge, since they may know fields that Baton's do not.
type Request struct {
	Endpoint  api.Endpoint
	Streaming api.Streaming
	body      []byte
}

// ParseRequest returns an *api.Error for a body that cannot be routed.
func ParseRequest(endpoint api.Endpoint, body []byte) (*Request, error) {
	if err := api.CheckJSON(body); err != nil {
		return nil, err
	}
	// The context worker never sees these, so nobody else would check them before prefill.
	streaming, err := api.ParseStreaming(body)
	if err != nil {
		return nil, err
	}
	edited := editor{json: body}
	if endpoint == api.Completions {
		written := gjson.GetBytes(body, "prompt")
		prompt, err := api.SinglePrompt(written)
		if err != nil {
			return nil, err
		}
		if len(prompt.Raw) != len(written.Raw) {
			edited.set("prompt", prompt.Raw)
		}
	}
	return &Request{Endpoint: endpoint, Streaming: streaming, body: edited.json}, edited.err
}

// ContextBody asks a worker to read the prompt and hold its KV. Whatever
// hand-over parameters the client sent are replaced.
func (r *Request) ContextBody(requestID int64) ([]byte, error) {
	body := editor{json: r.body}
	body.set("stream", "false")
	body.set("stream_options", "null")
	body.set(paramsField, fmt.Sprintf(`{"request_type":%q,"disagg_request_id":%d,"schedule_style":%s}`, api.ContextOnly, requestID, contextFirst))
	return body.json, body.err
}

// GenerationBody asks a worker to go on from a context worker's answer.
func (r *Request) GenerationBody(answer *ContextAnswer) ([]byte, error) {
	params := editor{json: []byte(answer.choice.Get(paramsField).Raw)}
	params.set("request_type", `"`+string(api.GenerationOnly)+`"`)
	params.set("schedule_style", contextFirst)
	if usage := answer.root.Get("usage"); usage.IsObject() {
		params.set("ctx_usage", usage.Raw)
	}
	body := editor{json: r.body}
	body.set(paramsField, string(params.json))
	// Older workers return no ids for chat; the generation worker then renders again.
	if ids := answer.root.Get(promptIDsField); ids.IsArray() {
		if r.Endpoint == api.Chat {
			body.set(promptIDsField, ids.Raw)
		} else {
			body.set("prompt", ids.Raw)
		}
	}
	return body.json, errors.Join(params.err, body.err)
}
