package kvcache

import "slices"

// Pools is the caches of one worker: one, or under attention DP one for each rank
// of a stage. They share a journal, in which a block is removed when no pool has it.
type Pools []*Pool

// NewPools makes count empty pools, each as options say.
func NewPools(options Options, count int) Pools {
	pools := Pools{NewPool(options)}
	for len(pools) < count {
		pool := NewPool(options)
		pool.journal = pools.Journal()
		pool.journal.copies = map[uint64]int32{}
		pools = append(pools, pool)
	}
	return pools
}

// Journal returns the events of all pools.
func (ps Pools) Journal() *Journal { return ps[0].journal }

// BlocksFor is the number of blocks that the given number of tokens takes in one group.
func (ps Pools) BlocksFor(tokens int) int { return ps[0].BlocksFor(tokens) }

// Pinned is the number of blocks that some table lists.
func (ps Pools) Pinned() (pinned int) {
	for _, p := range ps {
		pinned += p.pinned
	}
	return pinned
}

// Taken counts the blocks given to every table.
func (ps Pools) Taken() (taken Taken) {
	for _, p := range ps {
		taken = Taken{taken.All + p.taken.All, taken.New + p.taken.New}
	}
	return taken
}

// Snapshot lists the hash of every full block that some pool can find, once.
func (ps Pools) Snapshot() []uint64 {
	hashes := ps[0].Snapshot()
	if len(ps) == 1 {
		return hashes
	}
	for _, p := range ps[1:] {
		hashes = append(hashes, p.Snapshot()...)
	}
	slices.Sort(hashes)
	return slices.Compact(hashes)
}
