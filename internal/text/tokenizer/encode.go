package tokenizer

import "slices"

// encoder is the working memory of one call to Encode.
type encoder struct {
	*Tokenizer
	ids    []int32
	runes  [][]rune // a buffer for each pre-tokenizer step
	merger merger
}

// Encode returns text's token ids. With addSpecialTokens it also adds those that the tokenizer
// puts around every text, such as a begin-of-sequence token. A rendered chat prompt has them
// already, so it is encoded without.
func (t *Tokenizer) Encode(text string, addSpecialTokens bool) []int32 {
	e := encoder{Tokenizer: t, runes: make([][]rune, len(t.preTokenizer.steps)), merger: merger{bpe: t.model}}
	if addSpecialTokens {
		e.ids = append(e.ids, t.frame.before...)
	}
	t.segment(text,
		func(id int32) { e.ids = append(e.ids, id) },
		e.encodeRemembered)
	if addSpecialTokens {
		e.ids = append(e.ids, t.frame.after...)
	}
	return e.ids
}

// EncodeLast is Encode cut to at most limit ids. It drops the start of the text, and as
// transformers does, keeps the added special tokens if there is room for them.
func (t *Tokenizer) EncodeLast(text string, addSpecialTokens bool, limit int) []int32 {
	ids := t.Encode(text, addSpecialTokens)
	kept := 0
	if addSpecialTokens && limit >= len(t.frame.before)+len(t.frame.after) {
		kept = len(t.frame.before)
	}
	return slices.Delete(ids, kept, kept+max(len(ids)-limit, 0))
}

// span is a part of the text on its way to the model. It is never empty.
type span struct {
	text  string
	first bool // nothing comes before it
}

func (s span) slice(start, end int) span {
	return span{text: s.text[start:end], first: s.first && start == 0}
}

// segment reports, in order, text's added tokens and the normalized spans between them.
func (t *Tokenizer) segment(text string, added func(id int32), between func(span)) {
	t.rawTokens.split(span{text: text, first: true}, added, func(s span) {
		s.text = t.normalizer.apply(s.text)
		t.normalizedTokens.split(s, added, between)
	})
}

// encodeSpan takes s through the pre-tokenizer, from the given step on, and through the model.
func (e *encoder) encodeSpan(s span, step int) {
	if step == len(e.preTokenizer.steps) {
		e.ids = e.merger.appendWord(e.ids, s.text)
		return
	}
	e.preTokenizer.steps[step].split(s, &e.runes[step], func(part span) { e.encodeSpan(part, step+1) })
}
