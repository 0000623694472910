// Package trtllm speaks TensorRT-LLM's dialect, which is also Baton's. The context worker answers
// with disaggregated_params, and those tell the generation worker where the KV is. Workers refuse
// a field that they do not know, so each body is written for its worker's revision.
package trtllm

import (
	"github.com/tidwall/gjson"

	"baton/internal/api"
	"baton/internal/router/dialect"
)

// Dialect is the protocol.
type Dialect struct {
	// Key signs the calls that name an address. Empty, nothing is signed.
	Key string
	// Benchmark has a worker that is called alone decode as if it had been handed the prompt's KV.
	Benchmark bool
}

var rules = dialect.Rules{
	Endpoints: []api.Endpoint{api.Completions, api.Chat},
	InfoPaths: []string{api.ServerInfoPath},
	Priority:  func(priority float64) float64 { return priority },
	Trial:     `{"model":"health","prompt":[0],"max_tokens":1,"ignore_eos":true}`,
}

// Rules are the same for every revision.
func (Dialect) Rules() *dialect.Rules { return &rules }

// Prepare checks what the context worker never sees, and so nobody else would check
// before prefill. A list is split, since a hand-over has one prompt.
func (Dialect) Prepare(r *dialect.Request, _ bool) (err error) {
	streaming := []string{"stream", "stream_options", "n", "best_of"}
	if r.UsesBeams() { // best_of is then the beams' width, which does not stand in the way of a stream
		streaming = streaming[:2]
	}
	if r.Streaming, err = api.ParseStreaming(r.Body.Only(streaming...)); err != nil {
		return err
	}
	if p := r.Body.Get("priority"); p.Type != gjson.Null && (p.Type != gjson.Number || p.Num < 0 || p.Num > 1) {
		return api.Invalid("priority", "must be a number from 0 to 1")
	}
	return r.SplitPrompts()
}

// Begin goes by the id's number.
func (d Dialect) Begin(p *dialect.Prompt, id dialect.ID) dialect.Attempt {
	return &attempt{Dialect: d, prompt: p, id: id.Number}
}
