package tokenizer

import (
	"hash/maphash"
	"slices"
	"sync"
)

const (
	// pieceBytes is the least that is cut off a long span. It is also the most of
	// an earlier text that must be tokenized again when something is added to it.
	pieceBytes = 2048
	// entryTokens is what an entry costs besides its ids, in the room that ids take.
	entryTokens = 16
)

// memo holds the ids of pieces of text. What is not used again before it has filled twice is dropped.
type memo struct {
	seeds   [2]maphash.Seed
	cuts    bool // spans may be cut between words
	maxHalf int  // tokens in each of the two maps

	mu          sync.Mutex
	young, old  map[pieceKey][]int32
	youngTokens int
}

// pieceKey has 128 bits under secret seeds, so two texts share one neither by chance nor by design.
type pieceKey struct {
	hashes [2]uint64
	first  bool
}

// Remembering returns a tokenizer that gives the same ids as t, and keeps up to about so many of
// them. Text that it has seen, such as a conversation's earlier turns, then costs only a hash.
func (t *Tokenizer) Remembering(tokens int) *Tokenizer {
	remembering := *t
	remembering.memo = &memo{
		seeds: [2]maphash.Seed{maphash.MakeSeed(), maphash.MakeSeed()}, cuts: t.preTokenizer.partsWords(), maxHalf: tokens / 2,
		young: map[pieceKey][]int32{},
	}
	return &remembering
}

// encodeRemembered encodes a span between added tokens, whose ids depend on nothing outside it.
func (e *encoder) encodeRemembered(s span) {
	if e.memo == nil {
		e.encodeSpan(s, 0)
		return
	}
	for start := 0; start < len(s.text); {
		piece := s.slice(start, e.memo.pieceEnd(s.text, start))
		key := pieceKey{[2]uint64{maphash.String(e.memo.seeds[0], piece.text), maphash.String(e.memo.seeds[1], piece.text)}, piece.first}
		if ids, known := e.memo.get(key); known {
			e.ids = append(e.ids, ids...)
		} else {
			before := len(e.ids)
			e.encodeSpan(piece, 0)
			e.memo.put(key, slices.Clone(e.ids[before:]))
		}
		start += len(piece.text)
	}
}

// pieceEnd cuts before a space between two ASCII letters. Texts that begin alike are cut alike.
func (m *memo) pieceEnd(text string, start int) int {
	isLetter := func(c byte) bool { return c|0x20-'a' < 26 }
	for at := start + pieceBytes; m.cuts && at+1 < len(text); at++ {
		if text[at] == ' ' && isLetter(text[at-1]) && isLetter(text[at+1]) {
			return at
		}
	}
	return len(text)
}

func (m *memo) get(key pieceKey) (ids []int32, known bool) {
	m.mu.Lock()
	defer m.mu.Unlock()
	if ids, known = m.young[key]; !known {
		if ids, known = m.old[key]; known {
			m.keep(key, ids)
		}
	}
	return ids, known
}

func (m *memo) put(key pieceKey, ids []int32) {
	m.mu.Lock()
	defer m.mu.Unlock()
	m.keep(key, ids)
}

func (m *memo) keep(key pieceKey, ids []int32) {
	size := len(ids) + entryTokens
	if size > m.maxHalf {
		return
	}
	if m.youngTokens+size > m.maxHalf {
		m.young, m.old, m.youngTokens = map[pieceKey][]int32{}, m.young, 0
	}
	m.young[key], m.youngTokens = ids, m.youngTokens+size
}

// These patterns are known to look at nothing before a match, and to match no letter together with
// a space after it. The first list ends a part there, and the second leaves letters and spaces alone.
var (
	wordPatterns = []string{
		byteLevelWords, llama3Family.splits[0], qwen2Family.splits[0], tekkenFamily.splits[0],
		// gpt-oss and Llama 4
		`[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]*[\p{Ll}\p{Lm}\p{Lo}\p{M}]+(?i:'s|'t|'re|'ve|'m|'ll|'d)?|` +
			`[^\r\n\p{L}\p{N}]?[\p{Lu}\p{Lt}\p{Lm}\p{Lo}\p{M}]+[\p{Ll}\p{Lm}\p{Lo}\p{M}]*(?i:'s|'t|'re|'ve|'m|'ll|'d)?|` +
			`\p{N}{1,3}| ?[^\s\p{L}\p{N}]+[\r\n/]*|\s*[\r\n]+|\s+(?!\S)|\s+`,
		// DeepSeek V3
		"[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~][A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|\\s*[\r\n]+|\\s+(?!\\S)|\\s+",
	}
	otherPatterns = []string{`\p{N}`, `\p{N}+`, `\p{N}{1,3}`, "[\u4e00-\u9fa5\u3040-\u309f\u30a0-\u30ff]+"}
)

// partsWords reports whether a span has the same words when it is cut before a space between two letters.
func (p *preTokenizer) partsWords() bool {
	for _, step := range p.steps {
		c := step.cutter
		if step.space != "" || c == nil || c.regex == nil || c.behavior != isolated || c.invert {
			return false
		}
		if slices.Contains(wordPatterns, c.regex.String()) {
			return true // the later steps see the same parts
		}
		if !slices.Contains(otherPatterns, c.regex.String()) {
			return false
		}
	}
	return false
}
