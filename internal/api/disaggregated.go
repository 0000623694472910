package api

import (
	"encoding/base64"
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

// OpaqueStateField is the name that errors about the opaque state go by.
const OpaqueStateField = "disaggregated_params.encoded_opaque_state"

// Disaggregated is what a worker needs of a request's disaggregated_params.
type Disaggregated struct {
	Type         RequestType
	RequestID    *int64 // disagg_request_id
	OpaqueState  []byte
	ContextUsage *Usage
}

// HandOver is the disaggregated_params of a context worker's answer.
type HandOver struct {
	Type          RequestType     `json:"request_type"`
	FirstTokens   []int32         `json:"first_gen_tokens"`
	FirstLogProbs [][]RankedToken `json:"first_gen_log_probs,omitzero"`
	ContextID     int64           `json:"ctx_request_id"`
	RequestID     *int64          `json:"disagg_request_id,omitzero"`
	OpaqueState   []byte          `json:"encoded_opaque_state,omitzero"` // nil if the request has ended
}

// RankedToken is an entry of first_gen_log_probs.
type RankedToken struct {
	ID      int32   `json:"token_id"`
	LogProb LogProb `json:"logprob"`
	Rank    int32   `json:"rank"`
}

func (d *Disaggregated) read(f field) error {
	d.Type = ""
	err := schema{
		"request_type": d.readType,
		"disagg_request_id": func(f field) error {
			d.RequestID = new(int64)
			return integer(d.RequestID, 0, math.MaxInt64)(f)
		},
		"encoded_opaque_state": d.readOpaqueState,
		"ctx_usage":            d.readUsage,

		// A router sends these back, but they add nothing: the ticket names the
		// hold, and the first token travels with the KV.
		"ctx_request_id":      integer(new(int64), 0, math.MaxInt64),
		"first_gen_tokens":    tokenIDs(new([]int32)),
		"first_gen_log_probs": anyList,
		"conversation_id":     text(new(string)),

		"schedule_style":              unsupported("0"),
		"ctx_dp_rank":                 unsupported("0"),
		"draft_tokens":                unsupported("[]"),
		"return_prompt_token_ids_b64": unsupported("false"),
		"ctx_info_endpoint":           unsupported(),
		"first_gen_logits":            unsupported(),
	}.read(f)
	switch {
	case err != nil:
		return err
	case d.Type == "":
		return Invalid(f.name+".request_type", "is required")
	case d.Type == GenerationOnly && len(d.OpaqueState) == 0:
		return Invalid(OpaqueStateField, "is required in a %s request: copy it from the context worker's answer", GenerationOnly)
	}
	return nil
}

func (d *Disaggregated) readType(f field) error {
	switch d.Type = RequestType(strings.ToLower(f.Str)); d.Type {
	case ContextOnly, GenerationOnly, ContextAndGeneration:
		return nil
	}
	return f.want("context_only, generation_only or context_and_generation")
}

func (d *Disaggregated) readOpaqueState(f field) (err error) {
	d.OpaqueState, err = base64.StdEncoding.DecodeString(f.Str)
	if err != nil || f.Type != gjson.String {
		return Invalid(f.name, "must be a string in standard base64")
	}
	return nil
}

func (d *Disaggregated) readUsage(f field) error {
	usage := new(Usage)
	d.ContextUsage = usage
	return schema{
		"prompt_tokens":         count(&usage.PromptTokens, 0),
		"completion_tokens":     count(&usage.CompletionTokens, 0),
		"total_tokens":          count(&usage.TotalTokens, 0),
		"prompt_tokens_details": schema{"cached_tokens": count(&usage.Details.CachedTokens, 0)}.read,
	}.read(f)
}

func anyList(f field) error {
	if !f.IsArray() {
		return f.want("a list")
	}
	return nil
}
