package placement

import (
	"cmp"
	"context"
	"encoding/json/jsontext"
	"net/http"
	"slices"
	"strconv"

	"baton/internal/api"
	"baton/internal/router/policy"
)

// event is one of TensorRT-LLM's. Hashes are raw, since other algorithms make strings.
type event struct {
	ID        int64  `json:"event_id"`
	Rank      int    `json:"attention_dp_rank"`
	Algorithm string `json:"hash_algo"`
	Data      struct {
		Type   string `json:"type"`
		Blocks []struct {
			Hash   jsontext.Value `json:"block_hash"`
			Tokens []struct{}     `json:"tokens"`
		} `json:"blocks"`
		Removed []jsontext.Value `json:"block_hashes"`
	} `json:"data"`
}

// drain takes a TensorRT-LLM worker's events, which no one can ask for again.
func (f *follower) drain(ctx context.Context) error {
	var events []event
	if _, err := f.call(ctx, http.MethodPost, api.DrainEventsPath, &events); err != nil {
		return err
	}
	f.countDisorder(events)
	slices.SortStableFunc(events, func(a, b event) int { return cmp.Compare(a.ID, b.ID) })
	for i := range events {
		f.apply(&events[i])
	}
	return nil
}

// countDisorder counts the events that come after a later one, which sorting will hide.
func (f *follower) countDisorder(events []event) {
	type name struct {
		rank int
		id   int64
	}
	latest, seen := map[int]int64{}, map[name]bool{}
	for _, e := range events {
		if e.ID < latest[e.Rank] && !seen[name{e.Rank, e.ID}] && e.ID >= f.sequence(e.Rank).Next() {
			f.counters.reordered.Inc()
		}
		latest[e.Rank], seen[name{e.Rank, e.ID}] = max(latest[e.Rank], e.ID), true
	}
}

// sequence returns the numbering of one rank's events, since each counts for itself.
func (f *follower) sequence(rank int) *policy.Sequence {
	if f.ranks[rank] == nil {
		f.ranks[rank] = &policy.Sequence{}
	}
	return f.ranks[rank]
}

func (f *follower) apply(e *event) {
	var stored, removed []uint64
	if f.knowsHash(e.Algorithm) {
		stored, removed = e.hashes()
	}
	if blocks := e.Data.Blocks; len(blocks) > 1 {
		f.adoptBlockSize(len(blocks[0].Tokens)) // only the last of a chain can be short
	}
	created := e.Data.Type == "created"
	arrival := f.sequence(e.Rank).Place(e.ID, created, slices.Concat(stored, removed))
	f.counters.count(arrival)
	if created || arrival == policy.AfterRestart {
		f.cache.reset(nil)
		f.described = f.described && arrival != policy.AfterRestart
	}
	f.cache.edit(func(index *policy.Index) { index.Apply(arrival, stored, removed) })
}

func (e *event) hashes() (stored, removed []uint64) {
	for _, block := range e.Data.Blocks {
		stored = appendHash(stored, block.Hash)
	}
	for _, hash := range e.Data.Removed {
		removed = appendHash(removed, hash)
	}
	return stored, removed
}

// appendHash leaves out what cannot be one of our hashes, and so could match no prompt.
func appendHash(hashes []uint64, raw jsontext.Value) []uint64 {
	if hash, err := strconv.ParseUint(string(raw), 10, 64); err == nil {
		return append(hashes, hash)
	}
	return hashes
}
