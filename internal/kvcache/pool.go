// Package kvcache decides which block of the KV cache holds what, and for how
// long. It is bookkeeping only: it has no KV bytes, clock, lock or I/O.
package kvcache

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"
)

// digest names a full block by its tokens and all those before it. It is a
// cryptographic hash, so a hit needs no second look at the tokens.
type digest [sha256.Size]byte

const noBlock = -1

type block struct {
	users        int32 // tables that list it
	findable     bool  // the index leads to it
	digest       digest
	older, newer int32 // neighbours in the eviction order, while unused and findable
}

// Pool hands out blocks. A block is pinned by the tables that list it, or kept
// for reuse, or empty.
type Pool struct {
	tokensPerBlock, capacity int
	reuse                    bool

	blocks         []block // those ever used, so that a large pool costs nothing at first
	empty          []int32
	index          map[digest]int32
	oldest, newest int32
	pinned         int
	hashed         []byte
}

// Table lists the blocks of one sequence or hold, in order.
type Table struct {
	Blocks []int32

	known int    // leading blocks whose digests are folded into chain
	chain digest // of the last of them
}

// NewPool makes a pool of capacity blocks. With reuse, full blocks stay
// findable by their tokens until their room is needed.
func NewPool(capacity, tokensPerBlock int, reuse bool) *Pool {
	return &Pool{
		tokensPerBlock: tokensPerBlock, capacity: capacity, reuse: reuse,
		index: map[digest]int32{}, oldest: noBlock, newest: noBlock,
	}
}

// Pinned is the number of blocks that some table lists.
func (p *Pool) Pinned() int { return p.pinned }

// TokensPerBlock is the size of a block.
func (p *Pool) TokensPerBlock() int { return p.tokensPerBlock }

// BlocksFor is the number of blocks that the given number of tokens takes.
func (p *Pool) BlocksFor(tokens int) int {
	return (tokens + p.tokensPerBlock - 1) / p.tokensPerBlock
}

// Open gives an empty table room for that many tokens, starting with the cached
// blocks of prefix, and returns how many tokens those hold. It changes nothing
// unless it can do so and still leave spare blocks unpinned.
func (p *Pool) Open(t *Table, prefix []int32, room, spare int) (cached int, ok bool) {
	needed := p.BlocksFor(room)
	for id, found := p.findNext(t, prefix); found; id, found = p.findNext(t, prefix) {
		t.Blocks = append(t.Blocks, id)
		if p.blocks[id].users > 0 {
			needed--
		}
	}
	if p.pinned+needed+spare > p.capacity {
		t.reset()
		return 0, false
	}
	for _, id := range t.Blocks {
		p.pin(id)
	}
	return t.known * p.tokensPerBlock, p.Grow(t, room)
}

// Grow gives t room for that many tokens, or changes nothing.
func (p *Pool) Grow(t *Table, room int) bool {
	needed := p.BlocksFor(room) - len(t.Blocks)
	if p.pinned+needed > p.capacity {
		return false
	}
	for range needed {
		id := p.takeUnused()
		p.pin(id)
		t.Blocks = append(t.Blocks, id)
	}
	return true
}

// Skip swaps in the blocks of prefix that others have published since t was
// opened. It takes the number of tokens that t holds, and returns the new one.
func (p *Pool) Skip(t *Table, prefix []int32, computed int) int {
	for id, found := p.findNext(t, prefix); found; id, found = p.findNext(t, prefix) {
		p.unpin(t.Blocks[t.known-1])
		p.pin(id)
		t.Blocks[t.known-1] = id
		computed = t.known * p.tokensPerBlock
	}
	return computed
}

// Publish makes the full blocks of tokens findable. Their KV must be complete.
func (p *Pool) Publish(t *Table, tokens []int32) {
	for next, ok := p.nextDigest(t, tokens); ok; next, ok = p.nextDigest(t, tokens) {
		if _, taken := p.index[next]; !taken {
			id := t.Blocks[t.known]
			p.index[next] = id
			p.blocks[id].findable, p.blocks[id].digest = true, next
		}
		t.known, t.chain = t.known+1, next
	}
}

// Release empties t. Its last block is evicted first, because a block is of no
// use without those before it.
func (p *Pool) Release(t *Table) {
	for _, id := range slices.Backward(t.Blocks) {
		p.unpin(id)
	}
	t.reset()
}

func (t *Table) reset() { *t = Table{Blocks: t.Blocks[:0]} }

// findNext looks up the first block of tokens that t does not know, and on a hit moves t past it.
func (p *Pool) findNext(t *Table, tokens []int32) (int32, bool) {
	next, ok := p.nextDigest(t, tokens)
	if !ok {
		return noBlock, false
	}
	id, found := p.index[next]
	if found {
		t.known, t.chain = t.known+1, next
	}
	return id, found
}

func (p *Pool) nextDigest(t *Table, tokens []int32) (digest, bool) {
	from := t.known * p.tokensPerBlock
	if !p.reuse || from+p.tokensPerBlock > len(tokens) {
		return digest{}, false
	}
	p.hashed = append(p.hashed[:0], t.chain[:]...)
	for _, token := range tokens[from : from+p.tokensPerBlock] {
		p.hashed = binary.LittleEndian.AppendUint32(p.hashed, uint32(token))
	}
	return sha256.Sum256(p.hashed), true
}

// takeUnused prefers memory that has been touched to new memory, and new memory to eviction.
func (p *Pool) takeUnused() int32 {
	if last := len(p.empty) - 1; last >= 0 {
		id := p.empty[last]
		p.empty = p.empty[:last]
		return id
	}
	if len(p.blocks) < p.capacity {
		p.blocks = append(p.blocks, block{})
		return int32(len(p.blocks) - 1)
	}
	id := p.oldest
	p.unlink(id)
	delete(p.index, p.blocks[id].digest)
	p.blocks[id].findable = false
	return id
}

func (p *Pool) pin(id int32) {
	b := &p.blocks[id]
	if b.users++; b.users > 1 {
		return
	}
	p.pinned++
	if b.findable {
		p.unlink(id)
	}
}

func (p *Pool) unpin(id int32) {
	b := &p.blocks[id]
	if b.users--; b.users > 0 {
		return
	}
	p.pinned--
	if !b.findable {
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
