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

// in is the name of the same tokens' block in a cache group.
func (d digest) in(group int) digest {
	binary.LittleEndian.PutUint32(d[:], binary.LittleEndian.Uint32(d[:])^uint32(group))
	return d
}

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

// publish makes the full blocks of tokens findable.
func (p *Pool) publish(t *Table, tokens []int32) {
	for next, own := p.nextLink(t, t.known, tokens); own != nil; next, own = p.nextLink(t, t.known, tokens) {
		for group, id := range p.column(t, t.known.blocks) {
			p.publishBlock(t, group, id, next, own)
		}
		t.known = next
	}
	p.journal.seal()
}

// publishBlock tells routers of the first group only, whose blocks stay longest.
func (p *Pool) publishBlock(t *Table, group int, id int32, at link, tokens []int32) {
	at.digest = at.digest.in(group)
	if _, taken := p.byDigest[at.digest]; taken || !p.whole(t, group, t.known.blocks) {
		if group == 0 {
			p.journal.seal() // an event lists a chain without gaps
		}
		return
	}
	p.byDigest[at.digest], p.blocks[id].link = id, at
	p.enter(id, t, tokens)
	if group == 0 {
		p.journal.stored(t.known.hash, at.hash, tokens)
	}
	if p.groups > 1 || p.HasWindows() { // any block may be the one that completes a hit
		p.refusal = refusal{}
	}
}

// publishTail keeps the last, short block of tokens for partial reuse, unless the cache has as much.
func (p *Pool) publishTail(t *Table, tokens []int32) {
	tail := tokens[min(t.known.blocks*p.options.TokensPerBlock, len(tokens)):]
	if !p.reusesParts(t) || len(tail) == 0 || len(tail) >= p.options.TokensPerBlock {
		return
	}
	for group, id := range p.column(t, t.known.blocks) {
		if _, cached := p.findStart(t, group, tail); cached < len(tail) && p.whole(t, group, t.known.blocks) {
			p.enter(id, t, tail)
		}
	}
}

func (p *Pool) reusesParts(t *Table) bool {
	return p.options.Reuse && p.options.PartialReuse && !t.Private
}

// nextLink extends a chain of t by a block, and returns that block's tokens, or nil if there is none.
func (p *Pool) nextLink(t *Table, chain link, tokens []int32) (link, []int32) {
	from := chain.blocks * p.options.TokensPerBlock
	if !p.options.Reuse || t.Private || from+p.options.TokensPerBlock > len(tokens) {
		return link{}, nil
	}
	own, parent := tokens[from:from+p.options.TokensPerBlock], p.parent(t, chain)
	p.hashed = append(append(p.hashed[:0], 'b'), parent[:]...)
	for _, token := range own {
		p.hashed = binary.LittleEndian.AppendUint32(p.hashed, uint32(token))
	}
	next := link{blocks: chain.blocks + 1, digest: sha256.Sum256(p.hashed)}
	if p.options.Events > 0 {
		next.hash = blockhash.Block(chain.hash, own, t.Salt)
	}
	return next, own
}

// parent is the digest of a chain of t. A salt's is marked, so that no salt can pose as a block.
func (p *Pool) parent(t *Table, chain link) digest {
	if chain.blocks > 0 {
		return chain.digest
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
	b.family, b.elder, b.younger = family{p.parent(t, t.known).in(int(b.group)), tokens[0]}, noBlock, noBlock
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
		if p.blocks[id].group == 0 {
			p.journal.removed(gone.link.hash)
		}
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
