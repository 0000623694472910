package worker

import (
	"net/http"
	"slices"
	"strconv"
	"sync"

	"baton/internal/api"
	"baton/internal/blockhash"
	"baton/internal/kvcache"
)

// defaultKVEvents is how many events are kept for Baton's routers when event_buffer_max_size is 0.
const defaultKVEvents = 1024

// cacheEvents is what the two routes for KV events need beside the engine's journal.
type cacheEvents struct {
	epoch string

	mu      sync.Mutex
	drained int64 // the id of the first event that drainEvents has not given out
}

// followEvents changes nothing, so any number of routers can follow one worker.
func followEvents(s *service, to *api.Responder, r *http.Request) error {
	query := r.URL.Query()
	update := api.KVUpdate{Epoch: s.events.epoch, TokensPerBlock: s.cfg.KVCache.TokensPerBlock, NoReuse: !s.cfg.KVCache.EnableBlockReuse}
	if query.Get("epoch") == update.Epoch {
		from, err := strconv.ParseUint(query.Get("from"), 10, 63)
		if err != nil {
			return api.Invalid("from", "must be the next of the last answer")
		}
		if events, next, complete := s.engine.KVEvents(int64(from)); complete {
			update.Events, update.Next = hashesOnly(events), next
			return to.Answer(update)
		}
	}
	if update.Snapshot, update.Next = s.engine.KVSnapshot(); update.Snapshot == nil {
		update.Snapshot = []uint64{}
	}
	return to.Answer(update)
}

func hashesOnly(events []kvcache.Event) []api.KVEvent {
	changes := []api.KVEvent{}
	for _, event := range events {
		switch event.Kind {
		case kvcache.Stored:
			changes = append(changes, api.KVEvent{Stored: event.Hashes})
		case kvcache.Removed:
			changes = append(changes, api.KVEvent{Removed: event.Hashes})
		}
	}
	return changes
}

// drainEvents gives each event once, in TensorRT-LLM's shapes. Lost ones show as a gap in the ids.
func drainEvents(s *service, to *api.Responder, _ *http.Request) error {
	var events []kvcache.Event
	if s.cfg.KVCache.EventBufferMaxSize > 0 {
		s.events.mu.Lock()
		events, s.events.drained, _ = s.engine.KVEvents(s.events.drained)
		s.events.mu.Unlock()
	}
	drained, window := make([]drainedEvent, len(events)), s.engine.KVEventWindow()
	for i, event := range events {
		drained[i] = drainedEvent{event.ID, window, blockhash.Algorithm, s.eventData(event)}
	}
	return to.Answer(drained)
}

type drainedEvent struct {
	ID            int64  `json:"event_id"`
	WindowSize    int    `json:"window_size"`
	HashAlgorithm string `json:"hash_algo"`
	Data          any    `json:"data"`
}

type createdData struct {
	Type   string `json:"type"`
	Blocks []int  `json:"num_blocks_per_cache_level"`
}

type removedData struct {
	Type   string   `json:"type"`
	Hashes []uint64 `json:"block_hashes"`
}

type storedData struct {
	Type   string        `json:"type"`
	Parent *uint64       `json:"parent_hash"`
	Blocks []storedBlock `json:"blocks"`
}

type storedBlock struct {
	Type       string        `json:"type"`
	Hash       uint64        `json:"block_hash"`
	Tokens     []storedToken `json:"tokens"`
	CacheLevel int           `json:"cache_level"`
	Priority   int           `json:"priority"`
}

type storedToken struct {
	Type    string `json:"type"`
	ID      int32  `json:"token_id"`
	ExtraID int    `json:"token_extra_id"`
}

// retentionPriority is TensorRT-LLM's default. Here all blocks rank alike.
const retentionPriority = 35

func (s *service) eventData(event kvcache.Event) any {
	switch event.Kind {
	case kvcache.Created:
		return createdData{"created", []int{s.engine.Stats().Blocks}}
	case kvcache.Removed:
		return removedData{"removed", event.Hashes}
	}
	data := storedData{Type: "stored"}
	if event.Parent != 0 {
		data.Parent = &event.Parent
	}
	for tokens := range slices.Chunk(event.Tokens, s.cfg.KVCache.TokensPerBlock) {
		block := storedBlock{Type: "stored_block", Hash: event.Hashes[len(data.Blocks)], Priority: retentionPriority}
		for _, id := range tokens {
			block.Tokens = append(block.Tokens, storedToken{Type: "unique_token", ID: id})
		}
		data.Blocks = append(data.Blocks, block)
	}
	return data
}
