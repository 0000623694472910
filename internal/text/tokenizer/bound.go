package tokenizer

import "unicode/utf8"

// MinTokens returns a number that len(Encode(text, ...)) is never below. It neither splits words
// nor merges, so it lets a server refuse a hopeless text for a small part of Encode's cost.
func (t *Tokenizer) MinTokens(text string) int {
	var total int64
	t.segment(text,
		func(int32) { total += wholeToken },
		func(s span) {
			for i := range len(s.text) {
				total += t.shares[s.text[i]]
			}
		})
	return int(total / wholeToken)
}

// byteShares holds the smallest part of a token that each byte can be: one over the length of
// the longest token that has it. So the shares of a token's bytes add up to wholeToken at most.
type byteShares [256]int64

const wholeToken = 1 << 20

func newByteShares(vocab vocabulary, model *bpe, pre *preTokenizer) (shares byteShares) {
	if pre.removesText {
		return shares
	}
	var longest [256]int
	for text := range vocab.ids {
		if model.byteLevel {
			text, _ = fromByteAlphabet(text)
		}
		for i := range len(text) {
			longest[text[i]] = max(longest[text[i]], len(text))
		}
	}
	for b := range shares {
		if model.alwaysEncodes(byte(b)) {
			shares[b] = wholeToken / int64(max(longest[b], 1))
		}
	}
	for _, step := range pre.steps {
		if step.space != "" {
			shares[' '] = min(shares[' '], shares[step.space[0]])
		}
	}
	return shares
}

// alwaysEncodes reports whether b is sure to end up in a token, and not be dropped or folded into
// a run of unknown characters.
func (m *bpe) alwaysEncodes(b byte) bool {
	if m.byteLevel || b < utf8.RuneSelf {
		return m.byteIDs[b] != noToken
	}
	for _, id := range m.byteIDs[utf8.RuneSelf:] {
		if id == noToken {
			return false
		}
	}
	return true
}
