package tokenizer

// Added returns the id of the added token that is spelled text, if there is one.
func (t *Tokenizer) Added(text string) (id int32, ok bool) {
	for _, matcher := range []*tokenMatcher{&t.rawTokens, &t.normalizedTokens} {
		if match, start, end := matcher.find(text, 0); match != nil && start == 0 && end == len(text) {
			return match.id, true
		}
	}
	return noToken, false
}

// AppendPlain appends text's ids without looking for added tokens, so that text cannot pass for one.
func (t *Tokenizer) AppendPlain(ids []int32, text string) []int32 {
	e := encoder{Tokenizer: t, ids: ids, runes: make([][]rune, len(t.preTokenizer.steps)), merger: merger{bpe: t.model}}
	if text != "" {
		e.encodeRemembered(span{text: t.normalizer.apply(text), first: len(ids) == 0})
	}
	return e.ids
}
