package kvcache

import "sort"

// sliding is where a table's windows are.
//
// A window takes new blocks as it moves on, and those that it leaves may stay pinned by
// other tables. So each table is charged a quota, the most that its windows can list at
// once, whatever it shares. Moving on then never fails.
type sliding struct {
	next  int // the position of the next row to be computed
	quota int
	// junctions are the positions from which another prompt is likely to go on: where
	// this one left the cached ones, and its end.
	junctions [2]int
}

// Need is what a table with room for that many tokens is charged if it shares
// nothing, while that many of them are yet to be computed.
func (p *Pool) Need(room, pending int) int {
	return p.fullGroups*p.BlocksFor(room) + p.quota(room, pending)
}

// Longest is the most tokens, up to limit, that a table can have if it has the pool to itself.
func (p *Pool) Longest(limit int) int {
	return sort.Search(limit, func(tokens int) bool { return p.Need(tokens+1, tokens+1) > p.options.Blocks })
}

func (p *Pool) quota(room, pending int) (blocks int) {
	rows := max(1, min(pending, p.options.Ahead))
	for _, window := range p.options.Windows[p.fullGroups:] {
		// The rows see Size-1 more positions, and the first of all may be the last of its block.
		blocks += min(p.BlocksFor(room), 1+p.BlocksFor(window.Size-1+rows-1))
	}
	return blocks
}

func (p *Pool) setQuota(t *Table, quota int) {
	if quota < t.quota {
		p.refusal = refusal{}
	}
	p.charged += quota - t.quota
	t.quota = quota
}

// firstColumn is the earliest that a group needs for the row at a position.
func (p *Pool) firstColumn(group, position int) int {
	return p.options.Windows[group].First(position) / p.options.TokensPerBlock
}

// slide gives each window the blocks for Options.Ahead rows from next on, and no others.
func (p *Pool) slide(t *Table, next int) {
	defer p.journal.seal()
	for group := p.fullGroups; group < p.groups; group++ { // all before any takes, or the quota would not do
		for column, end := p.firstColumn(group, t.next), p.firstColumn(group, next); column < end; column++ {
			id := &t.Blocks[column*p.groups+group]
			p.unpin(*id, !p.nearJunction(t, group, column))
			*id = noBlock
		}
	}
	t.next = next
	p.setQuota(t, p.quota(t.room, t.room-next))
	end := p.BlocksFor(min(t.room, next+p.options.Ahead))
	for group := p.fullGroups; group < p.groups; group++ {
		column, first := end, p.firstColumn(group, next)
		for column > first && t.Blocks[(column-1)*p.groups+group] == noBlock {
			column--
		}
		for ; column < end; column++ {
			t.Blocks[column*p.groups+group] = p.give(t, group)
		}
	}
}

// nearJunction says that a hit at a junction, or one block before it, would need this block. Other
// blocks that a window has passed are evicted first, so that one long prompt does not empty the cache.
func (p *Pool) nearJunction(t *Table, group, column int) bool {
	for _, junction := range t.junctions {
		last := junction / p.options.TokensPerBlock
		if column <= last && column >= p.firstColumn(group, max(0, last-1)*p.options.TokensPerBlock) {
			return true
		}
	}
	return false
}

// whole says that a table's block has KV from its first position on, which one that was received may lack.
func (p *Pool) whole(t *Table, group, column int) bool {
	return column*p.options.TokensPerBlock >= p.options.Windows[group].First(t.Received)
}
