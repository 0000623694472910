package kvcache

import (
	"crypto/sha256"
	"encoding/binary"
	"slices"

	"baton/internal/blockhash"
)

// digest names a full block by its tokens, all those before it and the salt. It
// is a cryptographic hash, so a hit needs no second look at the tokens.
type digest [sha256.Size]byte

// link is the end of a chain of full blocks.
type link struct {
	blocks int
	digest digest
	hash   uint64 // what routers call the last block; kept only while there are events
}

// family is the blocks that follow the same past and begin with the same token.
type family struct {
	parent digest
	first  int32
}

// familyScan is how many of a family's newest blocks are compared with a prompt.
// Prompts that differ within a block can make a family of any size.
const familyScan = 32

// entry is what makes a block findable.
type entry struct {
	length         int // of its tokens: 0 if it is not findable, and short of a block for a tail
	link           link
	family         family
	elder, younger int32
}

func (e *entry) findable() bool { return e.length > 0 }

type index struct {
	byDigest map[digest]int32
	byFamily map[family]int32 // the newest
	tokens   []int32          // of each findable block, at a stride of one block
	hashed   []byte
}

func newIndex() index { return index{byDigest: map[digest]int32{}, byFamily: map[family]int32{}} }

// Publish makes the full blocks of tokens findable. Their KV must be complete.
func (p *Pool) Publish(t *Table, tokens []int32) {
	for next, own := p.nextLink(t, tokens); own != nil; next, own = p.nextLink(t, tokens) {
		if _, taken := p.byDigest[next.digest]; taken {
			p.journal.seal() // an event lists a chain without gaps
		} else {
			id := t.Blocks[t.known.blocks]
			p.byDigest[next.digest], p.blocks[id].link = id, next
			p.enter(id, t, own)
			p.journal.stored(t.known.hash, next.hash, own)
		}
		t.known = next
	}
	p.journal.seal()
}

// publishTail keeps the last, short block of tokens for partial reuse, unless the cache has as much.
func (p *Pool) publishTail(t *Table, tokens []int32) {
	tail := tokens[min(t.known.blocks*p.options.TokensPerBlock, len(tokens)):]
	if !p.reusesParts(t) || len(tail) == 0 || len(tail) >= p.options.TokensPerBlock {
		return
	}
	if _, cached := p.findStart(t, tokens); cached < len(tail) {
		p.enter(t.Blocks[t.known.blocks], t, tail)
	}
}

// findNext looks up the first block of tokens that t does not know, and on a hit moves t past it.
func (p *Pool) findNext(t *Table, tokens []int32) (int32, bool) {
	next, own := p.nextLink(t, tokens)
	if own == nil {
		return noBlock, false
	}
	id, found := p.byDigest[next.digest]
	if found {
		t.known = next
	}
	return id, found
}

// findStart returns the block that begins most like the first that t does not know, and how far.
func (p *Pool) findStart(t *Table, tokens []int32) (best int32, longest int) {
	wanted := tokens[min(t.known.blocks*p.options.TokensPerBlock, len(tokens)):]
	if !p.reusesParts(t) || len(wanted) == 0 {
		return noBlock, 0
	}
	id, ok := p.byFamily[family{p.parent(t), wanted[0]}]
	for scanned := 0; ok && id != noBlock && scanned < familyScan; id, scanned = p.blocks[id].elder, scanned+1 {
		has, same := p.tokensOf(id), 0
		for same < min(len(has), len(wanted)) && has[same] == wanted[same] {
			same++
		}
		if same > longest && (p.options.CopyInUse || p.blocks[id].users == 0) {
			best, longest = id, same
		}
	}
	return best, longest
}

func (p *Pool) reusesParts(t *Table) bool {
	return p.options.Reuse && p.options.PartialReuse && !t.Private
}

// nextLink extends t's chain by a block, and returns that block's tokens, or nil if there is none.
func (p *Pool) nextLink(t *Table, tokens []int32) (link, []int32) {
	from := t.known.blocks * p.options.TokensPerBlock
	if !p.options.Reuse || t.Private || from+p.options.TokensPerBlock > len(tokens) {
		return link{}, nil
	}
	own, parent := tokens[from:from+p.options.TokensPerBlock], p.parent(t)
	p.hashed = append(append(p.hashed[:0], 'b'), parent[:]...)
	for _, token := range own {
		p.hashed = binary.LittleEndian.AppendUint32(p.hashed, uint32(token))
	}
	next := link{blocks: t.known.blocks + 1, digest: sha256.Sum256(p.hashed)}
	if p.options.Events > 0 {
		next.hash = blockhash.Block(t.known.hash, own, t.Salt)
	}
	return next, own
}

// parent is the digest of t's past. A salt's is marked, so that no salt can pose as a block.
func (p *Pool) parent(t *Table) digest {
	if t.known.blocks > 0 {
		return t.known.digest
	}
	p.hashed = append(append(p.hashed[:0], 's'), t.Salt...)
	return sha256.Sum256(p.hashed)
}

func (p *Pool) tokensOf(id int32) []int32 {
	return p.tokens[int(id)*p.options.TokensPerBlock:][:p.blocks[id].length]
}

// enter records that a block has these tokens, after those that t knows.
func (p *Pool) enter(id int32, t *Table, tokens []int32) {
	b := &p.blocks[id]
	b.length = len(tokens)
	if !p.options.PartialReuse {
		return
	}
	if missing := (int(id)+1)*p.options.TokensPerBlock - len(p.tokens); missing > 0 {
		p.tokens = slices.Grow(p.tokens, missing)[:len(p.tokens)+missing]
	}
	copy(p.tokensOf(id), tokens)
	b.family, b.elder, b.younger = family{p.parent(t), tokens[0]}, noBlock, noBlock
	if elder, ok := p.byFamily[b.family]; ok {
		b.elder, p.blocks[elder].younger = elder, id
	}
	p.byFamily[b.family] = id
}

// forget makes a block unfindable.
func (p *Pool) forget(id int32) {
	gone := p.blocks[id].entry
	p.blocks[id].entry = entry{}
	if gone.length == p.options.TokensPerBlock {
		delete(p.byDigest, gone.link.digest)
		p.journal.removed(gone.link.hash)
	}
	if !p.options.PartialReuse {
		return
	}
	if gone.elder != noBlock {
		p.blocks[gone.elder].younger = gone.younger
	}
	switch {
	case gone.younger != noBlock:
		p.blocks[gone.younger].elder = gone.elder
	case gone.elder != noBlock:
		p.byFamily[gone.family] = gone.elder
	default:
		delete(p.byFamily, gone.family)
	}
}
