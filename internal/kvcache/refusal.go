package kvcache

// refusal is the latest Open that failed. Its demand can only fall if a block is
// unpinned or a quota shrinks, which clear it, or if the first block that it missed is published.
type refusal struct {
	table        *Table
	prefix, room int // tokens
	demand       int
	grown        int // of the pool; each block since adds to the demand
	missed       digest
}

// refuse is told how far the empty table t found its prefix.
func (p *Pool) refuse(t *Table, prefix []int32, reached link, room, demand int) {
	missed, _ := p.nextLink(t, reached, prefix)
	p.refusal = refusal{table: t, prefix: len(prefix), room: room, demand: demand, grown: p.grown, missed: missed.digest}
}

// StillRefuses says, in constant time, that Open has failed for this table and is
// sure to fail again. The table's tokens must not have changed.
func (p *Pool) StillRefuses(t *Table, prefix []int32, room, spare int) bool {
	r := &p.refusal
	if r.table != t || r.prefix != len(prefix) || r.room != room {
		return false
	}
	_, published := p.byDigest[r.missed]
	return !published && r.demand+p.grown-r.grown+spare > p.options.Blocks
}
