package bench

import (
	"time"

	"baton/internal/telemetry"
)

// Version is that of the result format. It rises when a field changes its meaning.
const Version = 1

// Kind tells a result from other JSON files.
const Kind = "baton-bench"

// Result is what one `baton bench` measured. Durations are in the unit that their name ends in.
type Result struct {
	Version int    `json:"version"`
	Kind    string `json:"kind"`
	// Label names the set-up, for comparing results side by side. It may be empty.
	Label    string `json:"label,omitzero"`
	URL      string `json:"url"`
	Model    string `json:"model"`
	Endpoint string `json:"endpoint"`
	// Workload says in words what was sent.
	Workload string `json:"workload"`
	Seed     uint64 `json:"seed"`
	Limits   Limits `json:"limits"`
	// Runs has one run, or each of a sweep's in the order in which they ran.
	Runs []Run `json:"runs"`
	// Sweep is set if the runs are a sweep's.
	Sweep *SweepOutcome `json:"sweep,omitzero"`
}

// Limits are what a request must keep to count as good. A zero limit is none.
type Limits struct {
	TTFTMs float64 `json:"ttft_ms,omitzero"`
	// ITLMs bounds the 99th percentile of the request's own gaps between tokens.
	ITLMs float64 `json:"itl_ms,omitzero"`
	// TPOTMs bounds the request's mean time for each token after the first.
	TPOTMs  float64 `json:"tpot_ms,omitzero"`
	TotalMs float64 `json:"total_ms,omitzero"`
}

// SweepOutcome is what a sweep found.
type SweepOutcome struct {
	// Attainment is the share of its requests that had to be good for a rate to pass.
	Attainment float64 `json:"attainment"`
	// HighestRate is the highest rate that passed, or 0 if none did.
	HighestRate float64 `json:"highest_rate"`
	// LowestFailedRate is the lowest rate that failed, or 0 if none did.
	LowestFailedRate float64 `json:"lowest_failed_rate"`
}

// Run is one workload, sent at one load.
type Run struct {
	Start time.Time `json:"start"`
	// Rate is the arrivals a second of an open loop, and Concurrency the clients of a closed one. One is set.
	Rate        float64 `json:"rate,omitzero"`
	Concurrency int     `json:"concurrency,omitzero"`
	// Interrupted says that the run was stopped early. Requests that this cut short are left out.
	Interrupted bool     `json:"interrupted,omitzero"`
	Summary     Summary  `json:"summary"`
	Samples     []Sample `json:"samples"`
	// Records are the server's own of those requests, if it is Baton and still had them when the run ended.
	Records []telemetry.Request `json:"records,omitempty"`
}

// Summary is a run in a few numbers. Latencies and tokens are those of the requests that did not fail.
type Summary struct {
	// DurationS runs from when the first request was due to the end of the last.
	DurationS float64 `json:"duration_s"`
	Requests  int     `json:"requests"`
	Failed    int     `json:"failed"`
	// Good counts the requests that succeeded within the limits.
	Good         int `json:"good"`
	InputTokens  int `json:"input_tokens"`
	CachedTokens int `json:"cached_tokens"`
	OutputTokens int `json:"output_tokens"`
	// Uncounted counts the replies without usage: each of their chunks is taken for one token.
	Uncounted int `json:"uncounted,omitzero"`

	RequestsPerS     float64 `json:"requests_per_s"`
	InputTokensPerS  float64 `json:"input_tokens_per_s"`
	OutputTokensPerS float64 `json:"output_tokens_per_s"`
	// GoodputPerS is good requests a second, and GoodTokensPerS their output tokens.
	GoodputPerS    float64 `json:"goodput_per_s"`
	GoodTokensPerS float64 `json:"good_tokens_per_s"`

	TTFTMs Spread `json:"ttft_ms"`
	// ITLMs is over all gaps of all requests.
	ITLMs   Spread `json:"itl_ms"`
	TPOTMs  Spread `json:"tpot_ms"`
	TotalMs Spread `json:"total_ms"`
	LateMs  Spread `json:"late_ms"`
}

// Spread describes a set of values. Percentiles are interpolated between the two nearest ranks.
type Spread struct {
	Count int     `json:"count"`
	Mean  float64 `json:"mean"`
	P50   float64 `json:"p50"`
	P90   float64 `json:"p90"`
	P99   float64 `json:"p99"`
	Max   float64 `json:"max"`
}

// Sample is one request. It holds neither prompt nor answer. Its latencies count from when it was due.
type Sample struct {
	// RequestID is the response's X-Request-Id, if the server sent one.
	RequestID string `json:"request_id,omitzero"`
	// Conversation and Turn count from 0. A lone request is a conversation of one turn.
	Conversation int `json:"conversation"`
	Turn         int `json:"turn,omitzero"`
	// DueMs counts from the run's start.
	DueMs float64 `json:"due_ms"`
	// LateMs is how long after it was due the request was sent.
	LateMs  float64 `json:"late_ms"`
	TTFTMs  float64 `json:"ttft_ms"`
	TotalMs float64 `json:"total_ms"`
	// GapsMs are the times between the chunks that carried output.
	GapsMs       []float64 `json:"gaps_ms,omitempty"`
	InputTokens  int       `json:"input_tokens"`
	CachedTokens int       `json:"cached_tokens,omitzero"`
	OutputTokens int       `json:"output_tokens"`
	// Uncounted says that the server sent no usage, so OutputTokens is the number of chunks.
	Uncounted bool `json:"uncounted,omitzero"`
	Good      bool `json:"good"`
	// Error says why the request failed. It is empty if it did not.
	Error string `json:"error,omitzero"`
}
