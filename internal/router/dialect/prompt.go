package dialect

import (
	"errors"

	"github.com/tidwall/gjson"

	"baton/internal/api"
)

const (
	paramsField       = "disaggregated_params"
	conversationField = "conversation_params"
	promptIDsField    = "prompt_token_ids"
	packedIDsField    = "prompt_token_ids_b64"

	// In disaggregated_params.
	typeField      = "request_type"
	requestIDField = "disagg_request_id"
	contextIDField = "ctx_request_id"
	styleField     = "schedule_style"
	usageField     = "ctx_usage"
	endpointField  = "ctx_info_endpoint"
	packField      = "return_prompt_token_ids_b64"

	contextOnly    = `"` + string(api.ContextOnly) + `"`
	generationOnly = `"` + string(api.GenerationOnly) + `"`
)

// Style is a schedule_style, as it is written in a body.
type Style string

// The orders in which the two workers can be called.
const (
	ContextFirst    Style = "0"
	GenerationFirst Style = "1"
)

// Prompt is a request with one prompt, from which the body of each call is made.
type Prompt struct {
	endpoint api.Endpoint
	body     []byte
}

// Body asks one worker for the whole answer.
func (p *Prompt) Body() []byte { return p.body }

// ContextBody asks a worker to read the prompt and hold its KV. With packIDs, it
// asks for a chat's ids in base64.
func (p *Prompt) ContextBody(to Profile, requestID int64, style Style, packIDs bool) ([]byte, error) {
	params := editor{json: []byte("{}")}
	params.set(typeField, contextOnly)
	if !to.Old {
		params.setInt(requestIDField, requestID)
		params.set(styleField, string(style))
	}
	if packIDs && p.endpoint == api.Chat {
		params.set(packField, "true")
	}
	body := p.with(params)
	body.set("stream", "false")
	body.set("stream_options", "null")
	return body.json, body.err
}

// GenerationBody asks a worker to go on from a context worker's answer.
func (p *Prompt) GenerationBody(to Profile, answer *ContextAnswer) ([]byte, error) {
	body := p.with(answer.paramsFor(to))
	packed, ids := answer.root.Get(packedIDsField), answer.root.Get(promptIDsField)
	switch {
	case p.endpoint == api.Completions && ids.IsArray():
		body.set("prompt", ids.Raw)
	case p.endpoint == api.Chat && ids.IsArray():
		body.remove(packedIDsField)
		body.set(promptIDsField, ids.Raw)
	case p.endpoint == api.Chat && packed.Str != "":
		body.remove(promptIDsField)
		body.set(packedIDsField, packed.Raw)
	} // Older workers return no ids for chat; the generation worker then renders again.
	return body.json, body.err
}

// EarlyGenerationBody asks a worker to wait for the KV that from is only now being asked to compute.
func (p *Prompt) EarlyGenerationBody(from Profile, requestID int64) ([]byte, error) {
	if from.rendezvous == "" {
		return nil, errors.New("the context worker has no " + endpointField)
	}
	params := editor{json: []byte(from.rendezvous)}
	params.set(typeField, generationOnly)
	params.setInt(contextIDField, requestID)
	params.setInt(requestIDField, requestID)
	params.set(styleField, string(GenerationFirst))
	body := p.with(params)
	return body.json, body.err
}

// BenchmarkContextID is the ctx_request_id in every BenchmarkBody.
const BenchmarkContextID = 1

// BenchmarkBody asks a worker to decode as if it had been handed the prompt's KV.
func (p *Prompt) BenchmarkBody() ([]byte, error) {
	body := p.with(editor{json: []byte(`{"request_type":"generation_only","first_gen_tokens":[7],"ctx_request_id":1}`)})
	body.set("ignore_eos", "true")
	return body.json, body.err
}

func (p *Prompt) with(params editor) editor {
	body := editor{json: p.body, err: params.err}
	body.set(paramsField, string(params.json))
	return body
}

// Sign returns the value of api.SignatureHeader for a body, or "" if it needs none.
func Sign(key string, body []byte) string {
	if key == "" {
		return "" // without reading a body that may be large
	}
	return api.Sign(key, []byte(gjson.GetBytes(body, paramsField).Raw))
}
