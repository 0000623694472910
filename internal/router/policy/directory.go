package policy

import (
	"math/bits"
	"slices"
)

// Directory says which caches have each block, so that a prompt is matched with a whole fleet
// in at most one look-up a block. Caches are known by small numbers. The zero value is empty.
type Directory struct {
	holders map[uint64]holders
	crowds  []crowd
	unused  []uint32 // of crowds
}

// holders has no pointer, so the collector need not read the map. Most blocks are in one cache.
type holders struct {
	number  uint32 // of the cache, or of the crowd
	several bool
}

// crowd is a set of caches: the words of a bit set that are not 0, in order.
type crowd []word

type word struct {
	at   int
	bits uint64
}

func wordOf(cache int) word { return word{cache / 64, 1 << (cache % 64)} }

// Apply takes the changes of one cache's Index.
func (d *Directory) Apply(cache int, changes []Change) {
	if d.holders == nil {
		d.holders = map[uint64]holders{}
	}
	for _, change := range changes {
		switch h, held := d.holders[change.Hash]; {
		case !held:
			d.holders[change.Hash] = holders{number: uint32(cache)}
		case change.Present:
			d.join(change.Hash, h, cache)
		case h.several:
			d.leave(change.Hash, h, cache)
		default:
			delete(d.holders, change.Hash)
		}
	}
}

func (d *Directory) join(hash uint64, h holders, cache int) {
	if !h.several {
		first := crowd{wordOf(int(h.number))}
		if last := len(d.unused) - 1; last >= 0 {
			h.number, d.unused = d.unused[last], d.unused[:last]
			d.crowds[h.number] = first
		} else {
			h.number, d.crowds = uint32(len(d.crowds)), append(d.crowds, first)
		}
		d.holders[hash] = holders{h.number, true}
	}
	c, w := &d.crowds[h.number], wordOf(cache)
	if i, found := c.find(w); found {
		(*c)[i].bits |= w.bits
	} else {
		*c = slices.Insert(*c, i, w)
	}
}

func (d *Directory) leave(hash uint64, h holders, cache int) {
	c, w := &d.crowds[h.number], wordOf(cache)
	i, _ := c.find(w)
	if (*c)[i].bits &^= w.bits; (*c)[i].bits == 0 {
		*c = slices.Delete(*c, i, i+1)
	}
	if last := (*c)[0]; len(*c) == 1 && bits.OnesCount64(last.bits) == 1 {
		d.holders[hash] = holders{number: uint32(last.at*64 + bits.TrailingZeros64(last.bits))}
		*c, d.unused = nil, append(d.unused, h.number)
	}
}

func (c crowd) find(w word) (int, bool) {
	return slices.BinarySearchFunc(c, w.at, func(w word, at int) int { return w.at - at })
}

// leap is how many blocks Match passes over while no cache drops out. In a large directory each
// look-up misses the processor's caches. The engines evict a prefix from its end, so a cache
// that has a block has those before it.
const leap = 16

// Match notes in matched, by cache, how many of a prompt's leading blocks each has. It
// leaves alone the entries of those that have none. Calls to it may run side by side.
func (d *Directory) Match(hashes []uint64, matched []int32) {
	if len(hashes) == 0 {
		return
	}
	var one [1]word
	running := slices.Clone(d.having(hashes[0], &one)) // those that have every block so far
	for start := 1; start < len(hashes) && len(running) > 0; start += leap {
		end := min(start+leap, len(hashes))
		if end-start == leap && running.isWithin(d.having(hashes[end-1], &one)) {
			continue
		}
		for i := start; i < end && len(running) > 0; i++ {
			running = running.keep(d.having(hashes[i], &one), matched, i)
		}
	}
	running.keep(nil, matched, len(hashes))
}

// having returns the caches that have a block. One is room for a single cache.
func (d *Directory) having(hash uint64, one *[1]word) crowd {
	switch h, held := d.holders[hash]; {
	case !held:
		return nil
	case h.several:
		return d.crowds[h.number]
	default:
		one[0] = wordOf(int(h.number))
		return one[:]
	}
}

func (c crowd) isWithin(other crowd) bool {
	for _, w := range c {
		if i, found := other.find(w); !found || w.bits&^other[i].bits != 0 {
			return false
		}
	}
	return true
}

// keep narrows c to the members of other, and notes that the rest got as far as blocks.
func (c crowd) keep(other crowd, matched []int32, blocks int) crowd {
	kept := c[:0]
	for _, w := range c {
		for len(other) > 0 && other[0].at < w.at {
			other = other[1:]
		}
		lost := w.bits
		if len(other) > 0 && other[0].at == w.at {
			lost &^= other[0].bits
		}
		if lost != w.bits {
			kept = append(kept, word{w.at, w.bits &^ lost})
		}
		for ; lost != 0; lost &= lost - 1 {
			matched[w.at*64+bits.TrailingZeros64(lost)] = int32(blocks)
		}
	}
	return kept
}
