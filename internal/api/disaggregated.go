package api

import (
	"encoding/base64"
	"encoding/json/jsontext"
	"math"
	"strings"

	"github.com/tidwall/gjson"
)

// RequestType says which part of a request a worker is to do.
type RequestType string

// The values of disaggregated_params.request_type.
const (
	ContextOnly          RequestType = "context_only"
	GenerationOnly       RequestType = "generation_only"
	ContextAndGeneration RequestType = "context_and_generation"
)

const paramsField = "disaggregated_params"

// The names that errors about a hand-over go by.
const (
	OpaqueStateField = paramsField + ".encoded_opaque_state"
	EndpointField    = paramsField + ".ctx_info_endpoint"
	RequestIDField   = paramsField + ".disagg_request_id"
)

// Disaggregated is what a worker needs of a request's disaggregated_params.
type Disaggregated struct {
	Type            RequestType
	GenerationFirst bool  // schedule_style
	RequestID       int64 // disagg_request_id; 0 if absent
	ContextID       int64 // ctx_request_id
	OpaqueState     []byte
	Endpoint        string // ctx_info_endpoint, or the first of a list
	FirstTokens     []int32
	ContextUsage    *Usage
	PackIDs         bool // return_prompt_token_ids_b64
	Raw             string
}

// HandOver is the disaggregated_params of each choice of a context worker's answer.
type HandOver struct {
	Type          RequestType     `json:"request_type"`
	FirstTokens   []int32         `json:"first_gen_tokens"`
	FirstLogProbs [][]RankedToken `json:"first_gen_log_probs,omitzero"`
	DraftTokens   []int32         `json:"draft_tokens,omitempty"`
	ContextID     int64           `json:"ctx_request_id"`
	RequestID     int64           `json:"disagg_request_id,omitzero"`
	OpaqueState   []byte          `json:"encoded_opaque_state,omitzero"` // nil if the request has ended
}

// RankedToken is an entry of first_gen_log_probs.
type RankedToken struct {
	ID      int32   `json:"token_id"`
	LogProb LogProb `json:"logprob"`
	Rank    int32   `json:"rank"`
}

// SalvageDisaggregated reads what it can of the disaggregated_params of a body that was refused.
func SalvageDisaggregated(body []byte) Disaggregated {
	var d Disaggregated
	readers := d.schema()
	for key, value := range gjson.GetBytes(body, paramsField).ForEach {
		if read := readers[key.Str]; read != nil {
			_ = read(field{Result: value}) // the refusal has named a fault already
		}
	}
	return d
}

// maxParams is far more members than any revision has.
const maxParams = 256

func (d *Disaggregated) read(f field) error {
	d.Type, d.Raw = "", f.Raw
	known := d.schema()
	// TensorRT-LLM's revisions add and drop members, and its router sends the unset ones as null.
	for name, value := range f.ForEach {
		if value.Type == gjson.Null && len(known) < maxParams {
			known[name.Str] = unsupported()
		}
	}
	if err := known.read(f); err != nil || d.Type != "" {
		return err
	}
	return Invalid(f.name+".request_type", "is required")
}

func (d *Disaggregated) schema() schema {
	return schema{
		"request_type":                d.readType,
		"schedule_style":              d.readStyle,
		"disagg_request_id":           d.readID,
		"disagg_id":                   d.readID,
		"ctx_request_id":              integer(&d.ContextID, 0, math.MaxInt64),
		"encoded_opaque_state":        d.readOpaqueState,
		"ctx_info_endpoint":           d.readEndpoint,
		"first_gen_tokens":            tokenIDs(&d.FirstTokens),
		"ctx_usage":                   d.readUsage,
		"return_prompt_token_ids_b64": boolean(&d.PackIDs),

		// A router sends these, but they add nothing: the first token and its draft travel with the KV.
		"first_gen_log_probs": anyList,
		"draft_tokens":        anyList,
		"conversation_id":     text(new(string)),

		"ctx_dp_rank":      unsupported("0"), // a worker has one rank
		"first_gen_logits": unsupported(),
	}
}

func (d *Disaggregated) readType(f field) error {
	switch d.Type = RequestType(strings.ToLower(f.Str)); d.Type {
	case ContextOnly, GenerationOnly, ContextAndGeneration:
		return nil
	}
	return f.want("context_only, generation_only or context_and_generation")
}

func (d *Disaggregated) readStyle(f field) error {
	var style int
	err := integer(&style, 0, 1)(f)
	d.GenerationFirst = style == 1
	return err
}

func (d *Disaggregated) readID(f field) error {
	earlier := d.RequestID
	if err := integer(&d.RequestID, 1, math.MaxInt64)(f); err != nil || earlier == 0 || earlier == d.RequestID {
		return err
	}
	return Invalid(f.name, "disagg_request_id and disagg_id differ: send only one of them")
}

func (d *Disaggregated) readOpaqueState(f field) (err error) {
	d.OpaqueState, err = base64.StdEncoding.Strict().DecodeString(f.Str)
	if err != nil || f.Type != gjson.String {
		return Invalid(f.name, "must be a string in standard base64")
	}
	return nil
}

func (d *Disaggregated) readEndpoint(f field) error {
	if f.IsArray() {
		if f = f.element(0, f.Get("0")); !f.Exists() {
			return nil
		}
	}
	return text(&d.Endpoint)(f)
}

func (d *Disaggregated) readUsage(f field) error {
	usage := new(Usage)
	d.ContextUsage = usage
	return schema{
		"prompt_tokens":         count(&usage.PromptTokens, 0),
		"completion_tokens":     count(&usage.CompletionTokens, 0),
		"total_tokens":          count(&usage.TotalTokens, 0),
		"prompt_tokens_details": schema{"cached_tokens": count(&usage.Details.CachedTokens, 0)}.read,

		"completion_tokens_details": rawObject(new(jsontext.Value)), // this worker counts them again
	}.read(f)
}

func anyList(f field) error {
	if !f.IsArray() {
		return f.want("a list")
	}
	return nil
}
