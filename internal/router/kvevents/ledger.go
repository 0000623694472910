package kvevents

import (
	"math"

	"baton/internal/blockhash"
)

const (
	// leastStride keeps a prompt's hashes few where an engine's blocks are tiny, as SGLang's are by default.
	leastStride = 16
	// maxBlockSize is far above any engine's.
	maxBlockSize = 1 << 16
)

// Ledger turns one rank's events into changes to a set of running hashes (see package
// blockhash), one for every Stride tokens of each cached prefix. It has no I/O or lock.
type Ledger struct {
	// Locate says where tokens whose parent is unknown lie in a prompt that was sent to the rank: after so
	// many strides, which have this hash. Without it, a router that came late would never learn of
	// what follows a system prompt, since that is stored once and stays.
	Locate func(tokens []int32, stride int) (hash uint64, strides int, found bool)

	blockSize int
	blocks    map[uint64]block // by the engine's hash

	// Of the groups of layers, one is followed: the first that keeps whole prompts, if any does.
	group              int
	hasGroup, windowed bool
}

type block struct {
	hash uint64 // running, at its end
	end  uint32 // in tokens from the start of the prompt
	// copies counts those on the device and those offloaded. Two requests may compute one block.
	copies [2]uint16
}

// Change is what an event does to the set. Cleared comes first.
type Change struct {
	Cleared         bool
	Stored, Removed []uint64
}

// NewLedger takes the block size that the engine is said to have, or 0. Events overrule it.
func NewLedger(blockSize int) *Ledger {
	return &Ledger{blockSize: min(max(blockSize, 0), maxBlockSize), blocks: map[uint64]block{}}
}

// Stride is a whole number of the engine's blocks. It changes only with a Change that clears.
func (l *Ledger) Stride() int {
	size := max(l.blockSize, 1)
	return (leastStride + size - 1) / size * size
}

// Clear forgets every block.
func (l *Ledger) Clear() { l.blocks, l.hasGroup = map[uint64]block{}, false }

// Apply takes the next event.
func (l *Ledger) Apply(e *Event) (c Change) {
	switch e.Kind {
	case Cleared:
		l.Clear()
		c.Cleared = true
	case Stored:
		if c.Cleared = l.adapt(e); e.Group == l.group {
			c.Stored = l.store(e)
		}
	case Removed:
		if e.Group == l.group {
			c.Removed = l.remove(e)
		}
	}
	return c
}

// adapt takes the group and block size that an event shows, and reports whether that cost the blocks so far.
func (l *Ledger) adapt(e *Event) (cleared bool) {
	if e.Offloaded {
		return false
	}
	if l.hasGroup && l.windowed && !e.Windowed {
		l.Clear()
		cleared = true
	}
	if l.hasGroup && e.Group != l.group {
		return cleared
	}
	// A block by itself may be a short one at the end of a prompt.
	if stride := l.Stride(); e.hasAllTokens() && (len(e.Hashes) > 1 || e.BlockSize > l.blockSize) {
		if l.blockSize = e.BlockSize; l.Stride() != stride {
			l.Clear()
			cleared = true
		}
	}
	l.group, l.hasGroup, l.windowed = e.Group, true, e.Windowed
	return cleared
}

// hasAllTokens is false for a window's blocks, some of which are left out, and for most offloaded ones.
func (e *Event) hasAllTokens() bool {
	return e.BlockSize > 0 && e.BlockSize <= maxBlockSize && len(e.Tokens) > 0 && len(e.Tokens) == e.BlockSize*len(e.Hashes)
}

func (e *Event) tier() int {
	if e.Offloaded {
		return 1
	}
	return 0
}

func (l *Ledger) store(e *Event) (stored []uint64) {
	parent, first := l.anchor(e)
	for i, name := range e.Hashes {
		b, known := l.blocks[name]
		if !known {
			if i < first {
				continue
			}
			b = block{hash: blockhash.Extend(parent.hash, e.Tokens[i*e.BlockSize:][:e.BlockSize]), end: parent.end + uint32(e.BlockSize)}
			if i >= e.Plain {
				b.hash ^= name // so that neither it nor what follows matches a prompt of the same tokens
			}
			if l.endsStride(b) {
				stored = append(stored, b.hash)
			}
		}
		b.copies[e.tier()] = min(b.copies[e.tier()], math.MaxUint16-1) + 1
		l.blocks[name], parent = b, b
	}
	return stored
}

// anchor returns the first of an event's blocks that can be named, and what comes before that one.
func (l *Ledger) anchor(e *Event) (parent block, first int) {
	if !e.hasAllTokens() {
		return block{}, len(e.Hashes)
	}
	if !e.HasParent {
		return block{hash: blockhash.Start(e.Adapter, e.Salt)}, 0
	}
	if parent, known := l.blocks[e.Parent]; known {
		return parent, 0
	}
	stride := l.Stride()
	for first = 0; l.Locate != nil && first < len(e.Hashes) && first*e.BlockSize < stride; first++ {
		if hash, strides, found := l.Locate(e.Tokens[first*e.BlockSize:], stride); found {
			return block{hash: hash, end: uint32(strides * stride)}, first
		}
	}
	return block{}, len(e.Hashes)
}

func (l *Ledger) remove(e *Event) (removed []uint64) {
	for _, name := range e.Hashes {
		b := l.blocks[name]
		if b.copies[e.tier()] == 0 {
			continue
		}
		if b.copies[e.tier()]--; b.copies != [2]uint16{} {
			l.blocks[name] = b
			continue
		}
		if delete(l.blocks, name); l.endsStride(b) {
			removed = append(removed, b.hash)
		}
	}
	return removed
}

func (l *Ledger) endsStride(b block) bool { return int(b.end)%l.Stride() == 0 }
