package discovery

import (
	"context"
	"strings"
	"sync"
	"time"

	"baton/internal/idle"
)

const (
	maxStoreKeys  = 4096
	maxKeyBytes   = 1024
	maxItemBytes  = 8 << 10
	maxTTLSeconds = 365 * 24 * 3600
	sweepInterval = time.Second
)

// store is the key-value store that a router embeds, with TensorRT-LLM's routes.
type store struct {
	changed chan struct{}

	mu    sync.Mutex
	items map[string]item
}

type item struct {
	value   string
	expires time.Time // zero for never
}

// storeItem is the body of a call to setPath.
type storeItem struct {
	Key       string  `json:"key"`
	Value     string  `json:"value"`
	TTL       float64 `json:"ttl"`
	Overwrite bool    `json:"overwrite_if_exists"`
}

func newStore() *store { return &store{changed: make(chan struct{}, 1), items: map[string]item{}} }

func (s *store) list(ctx context.Context, report func(records)) {
	sweeps := time.NewTicker(sweepInterval)
	defer sweeps.Stop()
	for {
		report(s.withPrefix(""))
		select {
		case <-ctx.Done():
			return
		case <-s.changed:
		case <-sweeps.C:
		}
	}
}

// withPrefix also removes what has expired.
func (s *store) withPrefix(prefix string) records {
	s.mu.Lock()
	defer s.mu.Unlock()
	found := records{}
	for key := range s.items {
		if it, ok := s.lookUp(key); ok && strings.HasPrefix(key, prefix) {
			found[key] = it.value
		}
	}
	return found
}

// lookUp needs the lock.
func (s *store) lookUp(key string) (item, bool) {
	it, ok := s.items[key]
	if ok && !it.expires.IsZero() && time.Now().After(it.expires) {
		delete(s.items, key)
		return item{}, false
	}
	return it, ok
}

func (s *store) notify() {
	idle.Wake(s.changed)
}
