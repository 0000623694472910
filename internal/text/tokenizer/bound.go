package tokenizer

import "cmp"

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

func newByteShares(vocab *vocabulary, model *bpe, pre *preTokenizer) (shares byteShares) {
	if pre.removesText {
		return shares
	}
	var longest [256]int
	for i, e := range vocab.entries {
		text := e.text
		if model.byteLevel {
			text = cmp.Or(vocab.unspelled()[i].text, text)
		}
		for _, b := range []byte(text) {
			longest[b] = max(longest[b], len(text))
		}
	}
	for b := range shares {
		if model.byteIDs[b] != noToken {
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
