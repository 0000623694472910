package policy

import (
	"sort"

	"baton/internal/blockhash"
)

// Blocks is the part of a prompt that a cache could supply, as a chain of hashes.
type Blocks struct {
	Size   int // of each, in tokens
	Hashes []uint64
}

// NewBlocks leaves out a short final block, which is not a block's worth of work.
func NewBlocks(prompt []int32, size int, salt string) Blocks {
	return Blocks{size, blockhash.Prompt(prompt, size, salt)[:max(len(prompt)-1, 0)/size]}
}

// Shared returns how many leading blocks two prompts have in common. A hash
// stands for all before it, so chains that part never meet again.
func (b Blocks) Shared(other Blocks) int {
	return sort.Search(min(len(b.Hashes), len(other.Hashes)), func(i int) bool { return b.Hashes[i] != other.Hashes[i] })
}
