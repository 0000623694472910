package telemetry

import "time"

// PerfMetricsPath gives out, and forgets, the entries of finished requests.
const PerfMetricsPath = "/perf_metrics"

// FileVersion is the "version" of each line of a JSONL file of entries.
const FileVersion = 1

// WorkerEntry is an element of a worker's /perf_metrics, in TensorRT-LLM's shape.
type WorkerEntry struct {
	RequestID int64 `json:"request_id"`
	// ContextID joins the two halves of a disaggregated request. Others have none.
	ContextID int64       `json:"ctx_request_id,omitzero"`
	Metrics   PerfMetrics `json:"perf_metrics"`
	// Baton is nil in TensorRT-LLM's entries.
	Baton *EntryDetails `json:"baton,omitzero"`
}

// EntryDetails is what Baton adds to a WorkerEntry.
type EntryDetails struct {
	ID           string `json:"id"` // of the response
	PromptTokens int    `json:"prompt_tokens"`
	CachedTokens int    `json:"cached_tokens"`
	OutputTokens int    `json:"output_tokens"`
	// The times of a Timeline that Timing lacks, on the same clock. TransferStart is that of a failed transfer too.
	Claimed       float64 `json:"claimed_time,omitzero"`
	TransferStart float64 `json:"transfer_start_time,omitzero"`
	Answered      float64 `json:"answered_time,omitzero"`
}

// PerfMetrics is the body of a WorkerEntry.
type PerfMetrics struct {
	FirstIteration int64        `json:"first_iter"`
	LastIteration  int64        `json:"last_iter"`
	Timing         Timing       `json:"timing_metrics"`
	Blocks         BlockCounts  `json:"kv_cache_metrics"`
	Speculation    *Speculation `json:"speculative_decoding,omitzero"` // only if tokens were drafted
}

// Timing is in seconds on the worker's Clock. A null, which TensorRT-LLM may send, reads as 0.
type Timing struct {
	ServerArrival    float64 `json:"server_arrival_time"`
	Arrival          float64 `json:"arrival_time"`
	FirstScheduled   float64 `json:"first_scheduled_time"`
	FirstToken       float64 `json:"first_token_time"`
	ServerFirstToken float64 `json:"server_first_token_time"`
	LastToken        float64 `json:"last_token_time"`
	// The rest is there only after a hand-over. One that found the whole prompt cached has no size.
	KVBytes       int64   `json:"kv_cache_size,omitzero"`
	TransferStart float64 `json:"kv_cache_transfer_start,omitzero"`
	TransferEnd   float64 `json:"kv_cache_transfer_end,omitzero"`
}

// BlockCounts is what a request, or a whole cache, has taken of the KV blocks.
type BlockCounts struct {
	Allocated int64 `json:"num_total_allocated_blocks"` // new or shared
	New       int64 `json:"num_new_allocated_blocks"`
	// Reused and Missed divide the blocks of prompts by whether they came from the cache.
	Reused int64 `json:"num_reused_blocks"`
	Missed int64 `json:"num_missed_blocks"`
}

// Add adds other's counts to b.
func (b *BlockCounts) Add(other BlockCounts) {
	*b = BlockCounts{b.Allocated + other.Allocated, b.New + other.New, b.Reused + other.Reused, b.Missed + other.Missed}
}

// HitRate is the share of prompts' blocks that were reused, and 0 if there were none.
func (b BlockCounts) HitRate() float64 { return float64(b.Reused) / float64(max(b.Reused+b.Missed, 1)) }

// Speculation counts a request's draft tokens.
type Speculation struct {
	AcceptanceRate float64 `json:"acceptance_rate"`
	Accepted       int     `json:"total_accepted_draft_tokens"`
	Drafted        int     `json:"total_draft_tokens"`
}

// RouterEntry is an element of the router's /perf_metrics. A missing half is null.
type RouterEntry struct {
	ContextServer    string       `json:"ctx_server"`
	GenerationServer string       `json:"gen_server"`
	Arrival          float64      `json:"disagg_server_arrival_time"`
	FirstToken       float64      `json:"disagg_server_first_token_time"`
	Context          *WorkerEntry `json:"ctx_perf_metrics"`
	Generation       *WorkerEntry `json:"gen_perf_metrics"`
	// Baton is nil in TensorRT-LLM's entries.
	Baton *RouterDetails `json:"baton,omitzero"`
}

// RouterDetails is what Baton adds to a RouterEntry.
type RouterDetails struct {
	// Status is as in a Request. If it is not 200, the entry's FirstToken may be when the request failed.
	Status int `json:"status"`
	// When the router sent each call, and had its answer.
	ContextSent        float64 `json:"ctx_sent_time,omitzero"`
	ContextAnswered    float64 `json:"ctx_answered_time,omitzero"`
	GenerationSent     float64 `json:"gen_sent_time,omitzero"`
	GenerationAnswered float64 `json:"gen_answered_time,omitzero"`
	// Request is the router's own record. It stands in for the halves of an engine that makes none.
	Request *Request `json:"request,omitzero"`
}

// Details is the part of t that PerfMetrics has no place for.
func (t Timeline) Details(id string, clock *Clock) *EntryDetails {
	at := clock.reading()
	return &EntryDetails{
		ID: id, PromptTokens: t.PromptTokens, CachedTokens: t.CachedTokens, OutputTokens: t.OutputTokens,
		Claimed: at(t.Claimed), TransferStart: at(t.TransferStart), Answered: at(t.Answered),
	}
}

// reading converts times with one offset, so that a handshake cannot reorder them. Zero stays zero.
func (c *Clock) reading() func(time.Time) float64 {
	offset := c.Offset()
	return func(reached time.Time) float64 {
		if reached.IsZero() {
			return 0
		}
		return SteadySeconds(reached) + offset
	}
}

// Perf is t in the terms of /perf_metrics.
func (t Timeline) Perf(clock *Clock) PerfMetrics {
	at := clock.reading()
	timing := Timing{
		ServerArrival: at(t.ServerArrival), Arrival: at(t.Arrival), FirstScheduled: at(t.FirstScheduled),
		FirstToken: at(t.FirstToken), ServerFirstToken: at(t.ServerFirstToken), LastToken: at(t.LastToken),
	}
	if !t.TransferEnd.IsZero() {
		timing.KVBytes, timing.TransferStart, timing.TransferEnd = t.KVBytes, at(t.TransferStart), at(t.TransferEnd)
	}
	return PerfMetrics{FirstIteration: t.FirstIteration, LastIteration: t.LastIteration, Timing: timing, Blocks: t.Blocks, Speculation: t.speculation()}
}

func (t Timeline) speculation() *Speculation {
	if t.DraftTokens == 0 {
		return nil
	}
	return &Speculation{AcceptanceRate: float64(t.AcceptedTokens) / float64(t.DraftTokens), Accepted: t.AcceptedTokens, Drafted: t.DraftTokens}
}
