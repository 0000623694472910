package reply

import "slices"

// Budget ends a model's reasoning after a number of tokens, by dictating the marker that closes it.
// It follows an output as a Parser would, but keeps no state and allocates nothing, so a sampler can ask it.
type Budget struct {
	syntax      *Syntax
	tokens      int
	opening     Opening
	open, close string    // as a parser sees them
	ending      [][]int32 // for each token of the end, those that will do
}

// NewBudget allows that many tokens between the markers. calls says whether the answer may have any.
// It returns nil if no reasoning can follow that opening.
func (s *Syntax) NewBudget(tokens int, opening Opening, calls bool) *Budget {
	if s.Reasoning == None || opening == InContent && !s.Harmony() {
		return nil
	}
	section, ending := s.Section, s.Section.Close
	if s.Harmony() {
		section, ending = Section{Channel + "analysis" + Message, End}, End+Start+"assistant"+Channel
	}
	b := &Budget{syntax: s, tokens: tokens, opening: opening, open: s.marker.Replace(section.Open), close: s.marker.Replace(section.Close)}
	for _, id := range s.tokenizer.Encode(ending, false) {
		b.ending = append(b.ending, []int32{id})
	}
	if s.Harmony() { // or the next message could be more analysis
		channels := s.tokenizer.Encode("final", false)[:1]
		if calls {
			channels = append(channels, s.tokenizer.Encode("commentary", false)[0])
		}
		b.ending = append(b.ending, channels)
	}
	return b
}

// Next is the tokens of which one is due after output. It is nil while the model may choose.
func (b *Budget) Next(output []int32) []int32 {
	if len(output) < b.tokens {
		return nil
	}
	at, left, dictated := place{Budget: b, thinking: b.opening == InReasoning}, b.tokens, 0
	due := func() bool { return dictated > 0 || at.thinking && left <= 0 }
	for _, id := range output {
		if due() && slices.Contains(b.ending[dictated], id) {
			dictated = (dictated + 1) % len(b.ending)
		} else {
			dictated = 0
		}
		if at.thinking {
			left--
		}
		if at.takeToken(id); at.over {
			return nil
		}
	}
	if !due() {
		return nil
	}
	return b.ending[dictated]
}

// place is where an output stands, as to its reasoning.
type place struct {
	*Budget
	thinking bool
	over     bool // no reasoning can come
	matched  int  // bytes of the marker that would change thinking
}

func (p *place) takeToken(id int32) {
	if !p.syntax.tokenizer.Special(id) {
		for _, b := range p.syntax.tokenizer.TokenBytes(id) {
			p.take(min(b, firstMark-1)) // a stray byte is no mark
		}
	} else if mark, marked := p.syntax.Marks[id]; marked {
		p.take(mark)
	}
}

func (p *place) take(b byte) {
	if p.thinking && b >= firstMark && p.syntax.Harmony() {
		spelling := p.syntax.spellings[b-firstMark]
		p.thinking = spelling == Message || spelling == Constrain // any other ends a message
	}
	marker := p.open
	if p.thinking {
		marker = p.close
	}
	switch {
	case b == marker[p.matched]:
		if p.matched++; p.matched == len(marker) {
			p.over = p.over || p.thinking
			p.thinking, p.matched = !p.thinking, 0
		}
	case !p.thinking && !p.syntax.Harmony():
		p.over = p.over || p.matched > 0 || !isSpace(b)
	case b == marker[0]:
		p.matched = 1
	default:
		p.matched = 0
	}
}
