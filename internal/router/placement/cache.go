package placement

import (
	"slices"
	"sync"
	"sync/atomic"

	"baton/internal/blockhash"
	"baton/internal/router/policy"
)

const (
	// defaultBlockSize is that of a worker that was not told one.
	defaultBlockSize = 32
	// usualCapacity stands in for the tokens that a cache holds, if its worker does not say.
	usualCapacity = 4 << 20
	// keptPrompts is how many of the latest prompts a block of unknown parent is sought in.
	keptPrompts = 8
)

// naming is how a cache's blocks are hashed: a method, plus their size in tokens.
type naming int32

const (
	byText naming = iota << 24
	byBlockKey
	byRunningHash
)

func (n naming) of(size int) naming { return n + naming(size) }
func (n naming) size() int          { return int(n % byBlockKey) }
func (n naming) method() naming     { return n - n%byBlockKey }

// cache is the router's picture of one worker's blocks, or one rank's. No I/O happens under its lock.
type cache struct {
	number  int // in the atlas
	named   atomic.Int32
	noReuse atomic.Bool // so a guess would be wrong
	reportedLoad

	atlas *atlas
	mu    sync.Mutex
	index *policy.Index // nil once retired
	// Guesses age when they amount to half of capacity, so that all together they fit the real cache.
	capacity, guessedTokens int
	// latest are the prompts sent there, kept only while some of its events are unknown.
	latest      []policy.Blocks
	keepsLatest bool
}

// newCache takes a capacity of 0 for a cache whose guesses age by time alone.
func newCache(a *atlas, n naming, capacity int) *cache {
	c := &cache{number: a.enrol(), atlas: a, index: policy.NewIndex(), capacity: capacity}
	c.rename(n)
	return c
}

func (c *cache) naming() naming  { return naming(c.named.Load()) }
func (c *cache) rename(n naming) { c.named.Store(int32(n)) }

func (c *cache) len() (blocks int) {
	c.edit(func(index *policy.Index) { blocks = index.Len() })
	return blocks
}

func (c *cache) edit(change func(*policy.Index)) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.index != nil {
		change(c.index)
		c.atlas.apply(c.number, c.index.Changes())
	}
}

func (c *cache) reset(hashes []uint64) {
	c.edit(func(index *policy.Index) {
		index.Replace(hashes)
		c.guessedTokens = 0
	})
}

// retire gives up the cache's blocks and its number. Calls that are still in progress may go on using it.
func (c *cache) retire() {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.index != nil {
		c.index.Replace(nil)
		c.atlas.apply(c.number, c.index.Changes())
		c.atlas.release(c.number)
		c.index = nil
	}
}

// guess credits the cache with a prompt that its worker has computed.
func (c *cache) guess(prompt policy.Blocks) {
	c.edit(func(index *policy.Index) {
		if c.capacity > 0 && c.guessedTokens >= c.capacity/2 {
			index.Age()
			c.guessedTokens = 0
		}
		blocks := len(prompt.Hashes)
		c.guessedTokens += prompt.Tokens(blocks) - prompt.Tokens(blocks-index.Guess(prompt.Hashes))
	})
}

func (c *cache) keepLatest(keep bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.keepsLatest = keep; !keep {
		c.latest = nil
	}
}

func (c *cache) sent(prompt policy.Blocks) {
	c.mu.Lock()
	defer c.mu.Unlock()
	if c.keepsLatest {
		c.latest = append(slices.Delete(c.latest, 0, max(len(c.latest)+1-keptPrompts, 0)), prompt)
	}
}

// locate is a kvevents.Ledger's Locate.
func (c *cache) locate(tokens []int32, stride int) (hash uint64, strides int, found bool) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, prompt := range slices.Backward(c.latest) {
		if strides, found = blockhash.Find(prompt.Hashes, stride, tokens); found {
			return prompt.Hashes[strides-1], strides, true
		}
	}
	return 0, 0, false
}
