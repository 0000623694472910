package engine

import (
	"cmp"

	"baton/internal/kvcache"
)

// KVEvents returns the changes to the cache from the event with that id on, and the
// id to ask for next. If they are not complete, a follower must take a KVSnapshot.
// There are none unless Options.KVEvents is set.
func (e *Engine) KVEvents(from int64) (events []kvcache.Event, next int64, complete bool) {
	e.mu.Lock()
	defer e.mu.Unlock()
	events, complete = e.pool.Journal().Since(from)
	return events, e.pool.Journal().Next(), complete
}

// KVSnapshot returns the hashes of all cached blocks, and the id of the event that follows them.
func (e *Engine) KVSnapshot() (hashes []uint64, next int64) {
	e.mu.Lock()
	defer e.mu.Unlock()
	return e.pool.Snapshot(), e.pool.Journal().Next()
}

// KVEventWindow is the attention window of the layers whose blocks the events tell of.
func (e *Engine) KVEventWindow() int {
	widest := e.cache.Layout.Groups().Windows[0]
	return min(cmp.Or(widest.Size, e.limits.MaxSeqLen), e.limits.MaxSeqLen)
}
