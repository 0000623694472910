package api

// The routes through which a router learns of a worker and its cache.
const (
	// ServerInfoPath answers GET with a ServerInfo.
	ServerInfoPath = "/server_info"
	// DrainEventsPath answers POST with TensorRT-LLM's KV events, each only once.
	DrainEventsPath = "/kv_cache_events"
	// KVEventsPath answers GET ?epoch=E&from=N with a KVUpdate. Only Baton's workers have it.
	KVEventsPath = "/baton/kv_events"
	// TokenizerPath answers GET with an object from file name to text: a folder from
	// which tokenizer.Load and chat.Load give the worker's ids. Only Baton's workers have it.
	TokenizerPath = "/baton/tokenizer"
)

// ServerInfo is what a worker tells routers about itself.
type ServerInfo struct {
	// Params go into the generation request of a generation-first flow.
	Params struct {
		Rank      int      `json:"ctx_dp_rank"`
		Endpoints []string `json:"ctx_info_endpoint"`
	} `json:"disaggregated_params"`
	HashAlgorithm  string `json:"kv_cache_hash_algo"`
	TokensPerBlock int    `json:"tokens_per_block"`
	MaxBatchSize   int    `json:"max_batch_size"`
}

// KVUpdate brings a follower's picture of a worker's cache up to date. Hashes
// are those of package blockhash, of full blocks only.
type KVUpdate struct {
	Epoch          string `json:"epoch"` // differs from process to process
	TokensPerBlock int    `json:"tokens_per_block"`
	Next           int64  `json:"next"`              // the from of the next call
	NoReuse        bool   `json:"no_reuse,omitzero"` // the worker keeps no blocks
	// One of these is nil. A Snapshot, even an empty one, replaces all that the
	// follower knew: its epoch was another, or events have been lost.
	Events   []KVEvent `json:"events,omitzero"`
	Snapshot []uint64  `json:"snapshot,omitzero"`
}

// KVEvent has either blocks that entered the cache, or blocks that left it.
type KVEvent struct {
	Stored  []uint64 `json:"stored,omitzero"`
	Removed []uint64 `json:"removed,omitzero"`
}
