// Package kvcache decides which block of the KV cache holds what, and for how
// long. It is bookkeeping only: it has no KV bytes, clock, lock or I/O.
package kvcache

import "slices"

const noBlock = -1

type block struct {
	users        int32 // tables that list it
	older, newer int32 // neighbours in the eviction order, while unused and findable
	entry
}

// Options configure a pool.
type Options struct {
	Blocks, TokensPerBlock int
	// Reuse keeps full blocks findable by their tokens until their room is needed.
	Reuse bool
	// PartialReuse also finds the start of a block, and CopyInUse does so even if
	// a table lists that block.
	PartialReuse, CopyInUse bool
	// Events is how many changes to the findable blocks are kept for routers.
	Events int
}

// Pool hands out blocks. A block is pinned by the tables that list it, or kept
// for reuse, or empty.
type Pool struct {
	options Options

	blocks         []block // those ever used, so that a large pool costs nothing at first
	empty          []int32
	oldest, newest int32
	pinned         int
	taken          Taken
	refusal        refusal
	index
	journal *Journal
}

// Table lists the blocks of one sequence or hold, in order.
type Table struct {
	Blocks []int32
	// Salt keeps tenants apart: tables find only blocks published under the same.
	Salt string
	// Private keeps the table out of the cache: it finds and publishes nothing.
	Private bool
	// Taken is kept when the table is emptied.
	Taken Taken

	known link // the leading blocks that were found or published
}

// Taken counts the blocks that tables have been given: all, and those that held nothing for them yet.
type Taken struct{ All, New int64 }

// Taken counts the blocks given to every table.
func (p *Pool) Taken() Taken { return p.taken }

func (p *Pool) count(t *Table, all, fresh int) {
	t.Taken = Taken{t.Taken.All + int64(all), t.Taken.New + int64(fresh)}
	p.taken = Taken{p.taken.All + int64(all), p.taken.New + int64(fresh)}
}

// Copy is KV that the caller must copy between blocks before anything else writes to either.
type Copy struct {
	From, To int32
	Tokens   int // 0 if there is nothing to copy
}

// NewPool makes an empty pool.
func NewPool(options Options) *Pool {
	return &Pool{options: options, oldest: noBlock, newest: noBlock, index: newIndex(), journal: newJournal(options)}
}

// Pinned is the number of blocks that some table lists.
func (p *Pool) Pinned() int { return p.pinned }

// TokensPerBlock is the size of a block.
func (p *Pool) TokensPerBlock() int { return p.options.TokensPerBlock }

// BlocksFor is the number of blocks that the given number of tokens takes.
func (p *Pool) BlocksFor(tokens int) int {
	return (tokens + p.options.TokensPerBlock - 1) / p.options.TokensPerBlock
}

// Cached is how many tokens of prefix Open would find for the empty table t.
func (p *Pool) Cached(t *Table, prefix []int32) int {
	for found := true; found; {
		_, found = p.findNext(t, prefix)
	}
	defer t.reset()
	return t.known.blocks * p.options.TokensPerBlock
}

// Open gives an empty table room for that many tokens, starting with the cached
// full blocks of prefix, and returns how many tokens those hold. It changes
// nothing unless it can do so and still leave spare blocks unpinned.
func (p *Pool) Open(t *Table, prefix []int32, room, spare int) (cached int, ok bool) {
	for id, found := p.findNext(t, prefix); found; id, found = p.findNext(t, prefix) {
		t.Blocks = append(t.Blocks, id)
	}
	cached = len(t.Blocks) * p.options.TokensPerBlock
	reached, demand := t.known, p.demand(t, room)
	if !p.claim(t, room, spare) {
		p.refuse(t, prefix, reached, room, demand)
		return 0, false
	}
	return cached, true
}

// Fork is Open for a table that begins with the first tokens of parent.
func (p *Pool) Fork(t, parent *Table, tokens, room, spare int) (tail Copy, ok bool) {
	full := tokens / p.options.TokensPerBlock
	t.Blocks, t.known = append(t.Blocks, parent.Blocks[:full]...), parent.known
	if !p.claim(t, room, spare) {
		return Copy{}, false
	}
	if rest := tokens % p.options.TokensPerBlock; rest > 0 {
		tail = Copy{From: parent.Blocks[full], To: t.Blocks[full], Tokens: rest}
	}
	return tail, true
}

// demand is the blocks that would be pinned if t had those that it lists, and that much room.
func (p *Pool) demand(t *Table, room int) int {
	needed := p.BlocksFor(room)
	for _, id := range t.Blocks {
		if p.blocks[id].users > 0 {
			needed--
		}
	}
	return p.pinned + needed
}

// claim pins the blocks that t lists and grows it, or else empties it.
func (p *Pool) claim(t *Table, room, spare int) bool {
	if p.demand(t, room)+spare > p.options.Blocks {
		t.reset()
		return false
	}
	for _, id := range t.Blocks {
		p.pin(id)
	}
	p.count(t, len(t.Blocks), 0)
	return p.Grow(t, room)
}

// Grow gives t room for that many tokens, or changes nothing.
func (p *Pool) Grow(t *Table, room int) bool {
	needed := p.BlocksFor(room) - len(t.Blocks)
	if p.pinned+needed > p.options.Blocks {
		return false
	}
	for range needed {
		id := p.takeUnused()
		p.pin(id)
		p.count(t, 1, 1)
		t.Blocks = append(t.Blocks, id)
	}
	p.journal.seal()
	return true
}

// Skip takes what the cache has of prefix beyond the tokens that t holds: full
// blocks that others have published since t was opened, and the start of one more.
// It returns the number of tokens that t holds once tail is copied.
func (p *Pool) Skip(t *Table, prefix []int32, computed int) (held int, tail Copy) {
	for id, found := p.findNext(t, prefix); found; id, found = p.findNext(t, prefix) {
		last := t.known.blocks - 1
		p.unpin(t.Blocks[last])
		p.pin(id)
		t.Blocks[last] = id
		computed = t.known.blocks * p.options.TokensPerBlock
	}
	start := t.known.blocks * p.options.TokensPerBlock
	if id, tokens := p.findStart(t, prefix); start+tokens > computed {
		return start + tokens, Copy{From: id, To: t.Blocks[t.known.blocks], Tokens: tokens}
	}
	return computed, Copy{}
}

// Release empties t, which holds the KV of these tokens. Its last block is evicted
// first, because a block is of no use without those before it.
func (p *Pool) Release(t *Table, tokens []int32) {
	if len(t.Blocks) > 0 {
		p.publishTail(t, tokens)
	}
	for _, id := range slices.Backward(t.Blocks) {
		p.unpin(id)
	}
	t.reset()
}

func (t *Table) reset() { t.Blocks, t.known = t.Blocks[:0], link{} }

// takeUnused prefers memory that has been touched to new memory, and new memory to eviction.
func (p *Pool) takeUnused() int32 {
	if last := len(p.empty) - 1; last >= 0 {
		id := p.empty[last]
		p.empty = p.empty[:last]
		return id
	}
	if len(p.blocks) < p.options.Blocks {
		p.blocks = append(p.blocks, block{})
		return int32(len(p.blocks) - 1)
	}
	id := p.oldest
	p.unlink(id)
	p.forget(id)
	return id
}

func (p *Pool) pin(id int32) {
	b := &p.blocks[id]
	if b.users++; b.users > 1 {
		return
	}
	p.pinned++
	if b.findable() {
		p.unlink(id)
	}
}

func (p *Pool) unpin(id int32) {
	b := &p.blocks[id]
	if b.users--; b.users > 0 {
		return
	}
	p.pinned--
	p.refusal = refusal{}
	if !b.findable() {
		p.empty = append(p.empty, id)
		return
	}
	b.older, b.newer = p.newest, noBlock
	if p.newest == noBlock {
		p.oldest = id
	} else {
		p.blocks[p.newest].newer = id
	}
	p.newest = id
}

func (p *Pool) unlink(id int32) {
	b := &p.blocks[id]
	if b.older == noBlock {
		p.oldest = b.newer
	} else {
		p.blocks[b.older].newer = b.newer
	}
	if b.newer == noBlock {
		p.newest = b.older
	} else {
		p.blocks[b.newer].older = b.older
	}
}
