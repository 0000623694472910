package telemetry

import "time"

// The router's routes for its records, and the version of their JSON.
const (
	RequestsPath   = "/baton/requests"
	WorkersPath    = "/baton/workers"
	RecordsVersion = 1
)

// Flow is the way that a request took through the workers.
type Flow string

// The flows. A request that reached no worker has none.
const (
	FlowContextFirst    Flow = "context_first"
	FlowGenerationFirst Flow = "generation_first"
	// FlowContextOnly ended with its first token, on the context worker.
	FlowContextOnly Flow = "context_only"
	// FlowConditional skipped the context worker, since the generation worker had most of the prompt.
	FlowConditional Flow = "conditional"
	// FlowAggregated had no pair of workers, so one served it whole.
	FlowAggregated Flow = "aggregated"
	// FlowGenerationOnly is the benchmark in which no prompt is read.
	FlowGenerationOnly Flow = "generation_only"
)

// Flows lists every flow.
var Flows = []Flow{FlowContextFirst, FlowGenerationFirst, FlowContextOnly, FlowConditional, FlowAggregated, FlowGenerationOnly}

// Request is the router's record of one request. It has nothing of the prompt or the answer.
// A request with a list of prompts has a record for each, under one ID.
type Request struct {
	ID          string `json:"id"`
	PromptIndex int    `json:"prompt_index,omitzero"`
	TraceID     string `json:"trace_id,omitzero"`
	// Start is the arrival. In a record made from /perf_metrics, whose clock has no date, only
	// its distance from other records' means anything.
	Start    time.Time `json:"start"`
	Endpoint string    `json:"endpoint,omitzero"`
	Streamed bool      `json:"streamed"`
	Flow     Flow      `json:"flow,omitzero"`
	// Engine is vllm or sglang, whose workers are seen only from outside, or else empty.
	Engine string `json:"engine,omitzero"`
	// Status is the HTTP status that the outcome deserves, even if a stream had begun with 200.
	// It is 499 if the client left, or another prompt of the list failed.
	Status  int `json:"status"`
	Retries int `json:"retries,omitzero"`
	// Resumes is how often the stream went on on another worker.
	Resumes int `json:"resumes,omitzero"`

	// ContextWorker and GenerationWorker are host:port, or empty if there was no such call.
	ContextWorker    string `json:"context_worker,omitzero"`
	GenerationWorker string `json:"generation_worker,omitzero"`

	// The counts are 0 where no worker told them.
	PromptTokens     int   `json:"prompt_tokens"`
	CachedTokens     int   `json:"cached_tokens"`
	CompletionTokens int   `json:"completion_tokens"`
	KVBytes          int64 `json:"kv_bytes"`
	Recomputed       bool  `json:"recomputed,omitzero"`
	DraftTokens      int   `json:"draft_tokens,omitzero"`
	AcceptedTokens   int   `json:"accepted_tokens,omitzero"`
	// CachedUntold says that the worker counted the prompt's tokens, but not those that were cached.
	CachedUntold bool `json:"cached_untold,omitzero"`

	// Stages sums to TTFT. If the request failed before its first token, both run to the failure.
	Stages Breakdown `json:"stages_ms"`
	TTFT   float64   `json:"ttft_ms"`
	Total  float64   `json:"total_ms"`
}

// HidesFirstToken says that TTFT is a whole answer's time, of which the decoding is not known.
func (r Request) HidesFirstToken() bool {
	return r.Engine != "" && !r.Streamed && r.GenerationWorker != ""
}

// Requests is the answer of RequestsPath, oldest first.
type Requests struct {
	Version  int       `json:"version"`
	Requests []Request `json:"requests"`
}

// Workers is the answer of WorkersPath.
type Workers struct {
	Version int           `json:"version"`
	Workers []WorkerState `json:"workers"`
}

// WorkerState is one address in one role, as the router sees it.
type WorkerState struct {
	Role    string `json:"role"` // context or generation
	Address string `json:"address"`
	Up      bool   `json:"up"`
	// State is ready, or says why not.
	State string `json:"state"`
	// Requests is this router's calls in progress.
	Requests int `json:"requests"`
	// CacheUse is the share of its KV blocks that are pinned, from 0 to 1, or nil if it did not say.
	CacheUse *float64 `json:"cache_use"`
}
