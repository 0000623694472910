package policy

import (
	"sort"

	"github.com/cespare/xxhash/v2"

	"baton/internal/blockhash"
)

// Blocks is the part of a prompt that a cache could supply, as a chain of hashes.
type Blocks struct {
	Size   int // of each, in tokens; 0 for blocks of text
	Hashes []uint64

	tokensPerByte float64 // of text
}

// NewBlocks names blocks as TensorRT-LLM does. It leaves out a short final block, which is not a block's worth of work.
func NewBlocks(prompt []int32, size int, salt string) Blocks {
	return Blocks{Size: size, Hashes: blockhash.Prompt(prompt, size, salt)[:max(len(prompt)-1, 0)/size]}
}

// NewRunningBlocks is NewBlocks with a running hash, which begins at start.
func NewRunningBlocks(prompt []int32, size int, start uint64) Blocks {
	return Blocks{Size: size, Hashes: blockhash.Running(start, prompt[:max(len(prompt)-1, 0)], size)}
}

// Blocks of text grow along the prompt, so that a short one is matched closely and a long
// one has few: 100,000 tokens make about 180. Their size doubles after every textRun.
const (
	firstTextBytes = 64
	textRun        = 16
	textDoublings  = 6
)

// textEnd is the number of bytes in a text's first blocks.
func textEnd(blocks int) int {
	runs := min(blocks/textRun, textDoublings)
	return firstTextBytes*textRun*(1<<runs-1) + (blocks-runs*textRun)*(firstTextBytes<<runs)
}

// NewTextBlocks hashes the parts of a prompt of about so many tokens as one text, just as they are written.
func NewTextBlocks(start uint64, tokens int, parts ...[]byte) Blocks {
	var digest xxhash.Digest
	digest.ResetWithSeed(start)
	var b Blocks
	done := 0
	for _, part := range parts {
		for len(part) > 0 {
			end := textEnd(len(b.Hashes) + 1)
			taken, _ := digest.Write(part[:min(len(part), end-done)]) // it cannot fail
			if part, done = part[taken:], done+taken; done == end {
				b.Hashes = append(b.Hashes, digest.Sum64())
			}
		}
	}
	b.tokensPerByte = float64(tokens) / float64(done+1)
	return b
}

// Tokens is the length of the first blocks, or for text an estimate of it.
func (b Blocks) Tokens(blocks int) int {
	if b.Size == 0 {
		return int(float64(textEnd(blocks)) * b.tokensPerByte)
	}
	return blocks * b.Size
}

// Shared returns how many leading blocks two prompts have in common. A hash
// stands for all before it, so chains that part never meet again.
func (b Blocks) Shared(other Blocks) int {
	return sort.Search(min(len(b.Hashes), len(other.Hashes)), func(i int) bool { return b.Hashes[i] != other.Hashes[i] })
}
