package speculate

import (
	"hash/maphash"

	"baton/internal/device"
)

// NGramOptions say which earlier text a draft is copied from.
type NGramOptions struct {
	MaxDraft int
	// MaxPattern is the most of a sequence's last tokens that are looked up.
	MaxPattern int
	// KeepAll weighs every match of a pattern, and takes the one that agrees furthest back, past one token that differs.
	KeepAll bool
	// UseOldest takes the first of equal matches, where otherwise the last is taken.
	UseOldest bool
	// Public also looks in other sequences, where a sequence's own text lacks the whole pattern.
	Public bool
}

// farEnough is the agreement beyond which one match is no better than another.
const farEnough = 16

// NGram drafts what followed a sequence's last tokens when they came before. It
// keeps nothing of a sequence, so hand-over and preemption need to carry nothing.
type NGram struct {
	options NGramOptions
	public  *phrases // nil unless sequences share
}

// NewNGram makes a drafter that needs no model.
func NewNGram(options NGramOptions) *NGram {
	n := &NGram{options: options}
	if options.Public {
		n.public = &phrases{
			NGramOptions: options, seed: maphash.MakeSeed(),
			keys: make([]uint64, phraseSlots), sequels: make([]int32, phraseSlots*options.MaxDraft),
		}
	}
	return n
}

// BlockBytes implements Drafter.
func (*NGram) BlockBytes(device.CacheLayout) int64 { return 0 }

// Open implements Drafter.
func (*NGram) Open(device.Cache, int) error { return nil }

// Cost implements Drafter.
func (*NGram) Cost() float64 { return 0 }

// Draft implements Drafter.
func (n *NGram) Draft(step *Step) {
	for i := range step.Sequences {
		seq := &step.Sequences[i]
		if seq.Want > 0 {
			n.draft(seq)
		}
		if n.public != nil {
			first := step.Batch.Segments[i].Position + 1
			n.public.learn(seq.Salt, seq.Tokens[:first+seq.Kept], first)
		}
	}
}

func (n *NGram) draft(seq *Sequence) {
	from, matched := n.search(seq.Tokens)
	if n.public != nil && matched < n.options.MaxPattern {
		if sequel := n.public.find(seq.Salt, seq.Tokens); sequel != nil {
			seq.Draft, seq.Matched = append(seq.Draft, sequel[:seq.Want]...), n.options.MaxPattern
			return
		}
	}
	if matched == 0 {
		return
	}
	seq.Matched = n.agreement(seq.Tokens, from, farEnough)
	seq.Draft = append(seq.Draft, seq.Tokens[from:min(from+seq.Want, len(seq.Tokens))]...)
	for i := 0; len(seq.Draft) < seq.Want; i++ { // the match runs into the end, so the text is a loop
		seq.Draft = append(seq.Draft, seq.Draft[i])
	}
}

// search returns the position that follows the best match of the last tokens, and how many of them it has.
func (n *NGram) search(tokens []int32) (from, matched int) {
	limit, last := n.options.MaxPattern, len(tokens)-1
	if n.options.KeepAll {
		limit = max(limit, farEnough)
	}
	at, stride := last-1, -1
	if n.options.UseOldest {
		at, stride = 0, 1
	}
	for ; at >= 0 && at < last && matched < limit; at += stride {
		if tokens[at] != tokens[last] {
			continue
		}
		if length := n.agreement(tokens, at+1, limit); length > matched {
			from, matched = at+1, length
		}
	}
	return from, matched
}

// agreement is how many of the tokens before end, up to limit, equal the last ones. With KeepAll it
// passes over one that differs, so that the place in a text is not lost where an edit has changed a word.
func (n *NGram) agreement(tokens []int32, end, limit int) (equal int) {
	forgiving := n.options.KeepAll
	for back := 1; back <= min(limit, end); back++ {
		switch {
		case tokens[end-back] == tokens[len(tokens)-back]:
			equal++
		case forgiving:
			forgiving = false
		default:
			return equal
		}
	}
	return equal
}

// phraseSlots bounds the public pool. A pattern takes its slot from any other.
const phraseSlots = 1 << 16

// phrases maps patterns of MaxPattern tokens to the MaxDraft tokens that followed them.
type phrases struct {
	NGramOptions
	seed    maphash.Seed
	keys    []uint64
	sequels []int32
}

// slot is for the pattern with which tokens end.
func (p *phrases) slot(salt string, tokens []int32) (key uint64, slot int) {
	key = maphash.String(p.seed, salt)
	for _, token := range tokens[len(tokens)-p.MaxPattern:] {
		key = maphash.Comparable(p.seed, key+uint64(token))
	}
	return key, int(key % phraseSlots)
}

func (p *phrases) sequel(slot int) []int32 { return p.sequels[slot*p.MaxDraft:][:p.MaxDraft] }

// learn stores the phrases that the tokens from first on complete.
func (p *phrases) learn(salt string, tokens []int32, first int) {
	for cut := max(first+1-p.MaxDraft, p.MaxPattern); cut+p.MaxDraft <= len(tokens); cut++ {
		if key, slot := p.slot(salt, tokens[:cut]); p.keys[slot] != key || !p.UseOldest {
			p.keys[slot] = key
			copy(p.sequel(slot), tokens[cut:])
		}
	}
}

func (p *phrases) find(salt string, tokens []int32) []int32 {
	if len(tokens) < p.MaxPattern {
		return nil
	}
	if key, slot := p.slot(salt, tokens); p.keys[slot] == key {
		return p.sequel(slot)
	}
	return nil
}
