package kvcache

import "slices"

// Table lists the blocks of one sequence or hold.
type Table struct {
	// Blocks is columns, in order of position, with an entry for each cache group. A group
	// with a window has device.NoBlock where that has passed, and where it is still far off.
	Blocks []int32
	// Salt keeps tenants apart: tables find only blocks published under the same.
	Salt string
	// Private keeps the table out of the cache: it finds and publishes nothing.
	Private bool
	// Received is how many leading tokens will be filled in from elsewhere instead of
	// computed. Of those, a window needs only what the next token sees.
	Received int
	// Taken is kept when the table is emptied.
	Taken Taken

	known link // the leading columns that were found or published
	room  int  // tokens
	sliding
}

// Room is how many tokens the table has been given room for.
func (t *Table) Room() int { return t.room }

func (t *Table) reset() { t.Blocks, t.known, t.room, t.sliding = t.Blocks[:0], link{}, 0, sliding{} }

// Copy is KV that the caller must copy between blocks before anything else writes to either.
type Copy struct{ From, To int32 }

// Tail is the start of a column, which a table gets by copying. It is valid until the pool's next call.
type Tail struct {
	Copies []Copy // one for each group, or none
	Tokens int
}

// Cached is how many tokens of prefix Open would find for the empty table t.
func (p *Pool) Cached(t *Table, prefix []int32) int {
	hit, _ := p.search(t, prefix, true)
	return hit.blocks * p.options.TokensPerBlock
}

// Open gives an empty table room for that many tokens, starting with the cached
// full blocks of prefix, and returns how many tokens those hold. It changes
// nothing unless it can do so and still leave spare blocks free.
func (p *Pool) Open(t *Table, prefix []int32, room, spare int) (cached int, ok bool) {
	hit, reached := p.search(t, prefix, true)
	cached = hit.blocks * p.options.TokensPerBlock
	t.Blocks, t.known = append(t.Blocks, p.found...), hit
	t.sliding = sliding{next: max(cached, t.Received), junctions: [2]int{reached.blocks * p.options.TokensPerBlock, len(prefix)}}
	if demand := p.demand(t, room); !p.claim(t, room, demand+spare) {
		p.refuse(t, prefix, reached, room, demand)
		return 0, false
	}
	return cached, true
}

// Fork is Open for a table that begins with the tokens that parent has computed.
func (p *Pool) Fork(t, parent *Table, tokens, room, spare int) (tail Tail, ok bool) {
	column := tokens / p.options.TokensPerBlock
	t.Blocks, t.known, t.Received = append(t.Blocks, parent.Blocks[:column*p.groups]...), parent.known, parent.Received
	t.sliding = sliding{next: tokens, junctions: parent.junctions}
	if !p.claim(t, room, p.demand(t, room)+spare) {
		return Tail{}, false
	}
	if rest := tokens % p.options.TokensPerBlock; rest > 0 {
		tail = p.tail(p.column(t, column), p.column(parent, column), rest)
	}
	return tail, true
}

func (p *Pool) column(t *Table, column int) []int32 { return t.Blocks[column*p.groups:][:p.groups] }

func (p *Pool) tail(to, from []int32, tokens int) Tail {
	p.copies = p.copies[:0]
	for group := range to {
		p.copies = append(p.copies, Copy{from[group], to[group]})
	}
	return Tail{p.copies, tokens}
}

// demand is what the pool would be charged if t had the blocks that it lists, and that much room.
func (p *Pool) demand(t *Table, room int) int {
	needed := p.Need(room, room-t.next)
	for i, id := range t.Blocks {
		if i%p.groups < p.fullGroups && p.blocks[id].users > 0 {
			needed--
		}
	}
	return p.charged + needed
}

// claim pins the blocks that t lists and grows it, or empties it if the pool is smaller than demand.
func (p *Pool) claim(t *Table, room, demand int) bool {
	if demand > p.options.Blocks {
		t.reset()
		return false
	}
	for _, id := range t.Blocks {
		if id != noBlock {
			p.pin(id)
			p.count(t, 1, 0)
		}
	}
	return p.Grow(t, room)
}

// Grow gives t room for that many tokens, or changes nothing.
func (p *Pool) Grow(t *Table, room int) bool { return p.GrowSparing(t, room, 0) }

// GrowSparing is Grow that takes none of the last spare blocks.
func (p *Pool) GrowSparing(t *Table, room, spare int) bool {
	if room <= t.room {
		return true
	}
	columns := p.BlocksFor(room) - len(t.Blocks)/p.groups
	if more := columns*p.fullGroups + p.quota(room, room-t.next) - t.quota; more > 0 && p.charged+more+spare > p.options.Blocks {
		return false
	}
	for i := range columns * p.groups {
		id := int32(noBlock)
		if group := i % p.groups; group < p.fullGroups {
			id = p.give(t, group)
		}
		t.Blocks = append(t.Blocks, id)
	}
	t.room = room
	p.slide(t, t.next)
	return true
}

// Advance says that t holds the committed KV of these tokens. Their full blocks become
// findable, and each window gives up what it has passed and gets the blocks that it comes to.
func (p *Pool) Advance(t *Table, tokens []int32) {
	p.publish(t, tokens)
	p.slide(t, len(tokens))
}

// Skip takes what the cache has of prefix beyond the tokens that t holds: full
// blocks that others have published since t was opened, and the start of one more.
// It returns the number of tokens that t holds once tail is copied.
func (p *Pool) Skip(t *Table, prefix []int32, computed int) (held int, tail Tail) {
	if hit, _ := p.search(t, prefix, false); hit.blocks > t.known.blocks {
		own := t.Blocks[t.known.blocks*p.groups:]
		for i, id := range p.found {
			if id != noBlock {
				p.unpin(own[i], false)
				p.pin(id)
				own[i] = id
			}
		}
		t.known, computed = hit, hit.blocks*p.options.TokensPerBlock
		p.slide(t, computed)
	}
	start := t.known.blocks * p.options.TokensPerBlock
	if tokens := p.findStarts(t, prefix); start+tokens > computed {
		tail, computed = p.tail(p.column(t, t.known.blocks), p.found, tokens), start+tokens
		p.slide(t, computed)
	}
	return computed, tail
}

// Release empties t, which holds the KV of these tokens. Its last block is evicted
// first, because a block is of no use without those before it.
func (p *Pool) Release(t *Table, tokens []int32) {
	if len(t.Blocks) > 0 {
		p.publishTail(t, tokens)
	}
	for _, id := range slices.Backward(t.Blocks) {
		p.unpin(id, false)
	}
	p.setQuota(t, 0)
	t.reset()
}
