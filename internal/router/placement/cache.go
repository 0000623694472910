package placement

import (
	"sync"
	"sync/atomic"

	"baton/internal/router/policy"
)

// defaultBlockSize is that of a worker that was not told one.
const defaultBlockSize = 32

// cache is the router's picture of one worker's blocks. No I/O happens under its lock.
type cache struct {
	tokensPerBlock atomic.Int64
	noReuse        atomic.Bool // so a guess would be wrong

	mu    sync.Mutex
	index *policy.Index
}

func (c *cache) blockSize() int { return int(c.tokensPerBlock.Load()) }

func (c *cache) match(hashes []uint64) int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.index.Match(hashes)
}

func (c *cache) len() int {
	c.mu.Lock()
	defer c.mu.Unlock()
	return c.index.Len()
}

func (c *cache) edit(change func(*policy.Index)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	change(c.index)
}

// reset builds the new index before it takes the lock, since a snapshot can be large.
func (c *cache) reset(hashes []uint64) {
	index := policy.NewIndex(hashes)
	c.mu.Lock()
	defer c.mu.Unlock()
	c.index = index
}
