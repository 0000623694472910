// Package kvcache decides which block of the KV cache holds what, and for how
// long. It is bookkeeping only: it has no KV bytes, clock, lock or I/O.
package kvcache

import "baton/internal/device"

const noBlock = device.NoBlock

type block struct {
	users        int32 // tables that list it
	older, newer int32 // neighbours in the eviction order, while unused and findable
	group        int32
	entry
}

// Options configure a pool.
type Options struct {
	Blocks, TokensPerBlock int
	// Windows has one for each cache group, the zero ones first. None is one group without a window.
	Windows []device.Window
	// Ahead is the most rows of a table that are computed before Advance hears of them. Only windows need it.
	Ahead int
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
	options            Options
	groups, fullGroups int // the latter have no window

	blocks         []block // those ever used, so that a large pool costs nothing at first
	empty          []int32
	oldest, newest int32
	pinned         int
	charged        int // the pinned blocks of full groups, and all quotas
	grown          int // new blocks that full groups have been given, ever
	taken          Taken
	refusal        refusal
	index
	journal *Journal

	// Results of the latest call.
	found  []int32
	runs   []int // by group, the column from which a search has found every block
	copies []Copy
}

// Taken counts the blocks that tables have been given: all, and those that held nothing for them yet.
type Taken struct{ All, New int64 }

// Taken counts the blocks given to every table.
func (p *Pool) Taken() Taken { return p.taken }

func (p *Pool) count(t *Table, all, fresh int) {
	t.Taken = Taken{t.Taken.All + int64(all), t.Taken.New + int64(fresh)}
	p.taken = Taken{p.taken.All + int64(all), p.taken.New + int64(fresh)}
}

// NewPool makes an empty pool.
func NewPool(options Options) *Pool {
	if len(options.Windows) == 0 {
		options.Windows = []device.Window{{}}
	}
	p := &Pool{options: options, groups: len(options.Windows), oldest: noBlock, newest: noBlock, index: newIndex(), journal: newJournal(options)}
	for p.fullGroups < p.groups && options.Windows[p.fullGroups].Size == 0 {
		p.fullGroups++
	}
	p.runs = make([]int, p.groups)
	return p
}

// Groups is the number of blocks in a column of a table.
func (p *Pool) Groups() int { return p.groups }

// HasWindows says that some group keeps only the latest blocks.
func (p *Pool) HasWindows() bool { return p.fullGroups < p.groups }

// Charged is the number of blocks that are pinned, or set aside for windows to move into.
func (p *Pool) Charged() int { return p.charged }

// Pinned is the number of blocks that some table lists.
func (p *Pool) Pinned() int { return p.pinned }

// TokensPerBlock is the size of a block.
func (p *Pool) TokensPerBlock() int { return p.options.TokensPerBlock }

// BlocksFor is the number of blocks that the given number of tokens takes in one group.
func (p *Pool) BlocksFor(tokens int) int {
	return (tokens + p.options.TokensPerBlock - 1) / p.options.TokensPerBlock
}

// give returns a block that is pinned for t, which has been charged for it if its group has a window.
func (p *Pool) give(t *Table, group int) int32 {
	id := p.takeUnused()
	p.blocks[id].group = int32(group)
	p.pin(id)
	p.count(t, 1, 1)
	if group < p.fullGroups {
		p.grown++
	}
	return id
}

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
	p.countPinned(b, 1)
	if b.findable() {
		p.unlink(id)
	}
}

func (p *Pool) countPinned(b *block, change int) {
	if p.pinned += change; int(b.group) < p.fullGroups {
		p.charged += change
	}
}

// unpin passes over noBlock.
func (p *Pool) unpin(id int32, evictFirst bool) {
	if id == noBlock {
		return
	}
	b := &p.blocks[id]
	if b.users--; b.users > 0 {
		return
	}
	p.countPinned(b, -1)
	p.refusal = refusal{}
	switch {
	case !b.findable():
		p.empty = append(p.empty, id)
	case evictFirst:
		p.linkBetween(id, noBlock, p.oldest)
	default:
		p.linkBetween(id, p.newest, noBlock)
	}
}

func (p *Pool) linkBetween(id, older, newer int32) {
	p.blocks[id].older, p.blocks[id].newer = older, newer
	if older == noBlock {
		p.oldest = id
	} else {
		p.blocks[older].newer = id
	}
	if newer == noBlock {
		p.newest = id
	} else {
		p.blocks[newer].older = id
	}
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
