package grammar

import (
	"errors"
	"slices"
	"unicode"
	"unicode/utf8"

	"baton/internal/engine/grammar/automaton"
	"baton/internal/engine/grammar/document"
	"baton/internal/engine/grammar/ebnf"
	"baton/internal/engine/grammar/match"
	"baton/internal/engine/grammar/rules"
	"baton/internal/engine/grammar/schema"
)

// compileSteps is the budget of one Expr. It lasts for about a quarter of a second.
const compileSteps = 6 << 20

// builder reads an Expr into rules. It keeps its first error, and does no work after it.
type builder struct {
	budget    *automaton.Budget
	specials  specials
	endTokens [][]rune
	built     map[*Expr]*rules.Node
	err       error
}

func (c *Compiler) build(field string, whole *Expr) (*Grammar, error) {
	b := &builder{budget: automaton.NewBudget(compileSteps), specials: c.specials, endTokens: c.ends, built: map[*Expr]*rules.Node{}}
	root := b.node(whole)
	var g *Grammar
	if b.err == nil {
		g, b.err = match.New(root, c.vocabulary, b.budget)
	}
	return g, blame(field, b.err)
}

// blame makes an *Error of any other.
func blame(field string, err error) error {
	if _, placed := errors.AsType[*Error](err); placed || err == nil {
		return err
	}
	return rules.Errorf(field, "%v", err)
}

func (b *builder) fail(err error) {
	if b.err == nil {
		b.err = err
	}
}

func (b *builder) node(e *Expr) *rules.Node {
	if b.built[e] != nil {
		return b.built[e]
	}
	if !b.budget.Spend(8 + len(e.text)/2) {
		b.fail(match.ErrTooComplex)
	}
	if b.err != nil {
		return rules.Choice()
	}
	var err error
	if b.built[e], err = b.read(e); err != nil {
		b.fail(blame(e.field, err))
	}
	return b.built[e]
}

func (b *builder) read(e *Expr) (*rules.Node, error) {
	parts := make([]*rules.Node, len(e.parts))
	for i, part := range e.parts {
		parts[i] = b.node(part)
	}
	switch e.form {
	case literalForm:
		return b.literal(e.text), nil
	case tokenForm:
		return token(int32(e.min)), nil
	case sequenceForm:
		return rules.Sequence(parts...), nil
	case choiceForm:
		return rules.Choice(parts...), nil
	case repeatForm:
		return rules.Repeat(parts[0], int32(e.min), limit(e.max)), nil
	case textForm:
		return b.freeText(unicode.MaxRune, nil, b.words(e.stops)), nil
	case untilForm:
		return b.freeText(unicode.MaxRune, b.words(e.stops), nil), nil
	case strippedForm:
		return rules.Choice(rules.Sequence(rules.Literal(" "), parts[0]), &rules.Node{Kind: rules.UnspacedKind, Parts: parts}), nil
	case regexForm:
		return b.regex(e.text)
	case ebnfForm:
		return ebnf.Compile(b.budget, e.text)
	}
	source, err := document.Parse(b.budget, e.field, e.text)
	switch {
	case err != nil:
		return nil, err
	case e.form == schemaForm:
		return schema.Compile(b.budget, source)
	}
	return b.format(source, nil), nil
}

func limit(most int) int32 {
	if most == Unbounded {
		return rules.Unbounded
	}
	return int32(most)
}

func (b *builder) regex(pattern string) (*rules.Node, error) {
	dfa, err := automaton.Regex(b.budget, pattern)
	return rules.Strings(dfa, 0, rules.Unbounded), err
}

func (b *builder) literal(text string) *rules.Node { return characters(b.word(text)) }

func characters(text []rune) *rules.Node { return &rules.Node{Kind: rules.LiteralKind, Text: text} }

func token(id int32) *rules.Node { return characters([]rune{rules.FirstToken + id}) }

func (b *builder) freeText(last rune, stops, excluded [][]rune) *rules.Node {
	return rules.Strings(automaton.FreeText(b.budget, last, stops, excluded), 0, rules.Unbounded)
}

// words leaves out the empty ones.
func (b *builder) words(texts []string) (words [][]rune) {
	for _, text := range texts {
		if text != "" {
			words = append(words, b.word(text))
		}
	}
	return words
}

// word is the characters of text, with one for each special token that it spells.
func (b *builder) word(text string) (word []rune) {
	for text != "" && b.budget.Spend(1) {
		r, size := utf8.DecodeRuneInString(text)
		if id, length := b.specials.at(text); length > 0 {
			r, size = rules.FirstToken+id, length
		}
		word, text = append(word, r), text[size:]
	}
	return word
}

// specials finds special tokens by their spellings.
type specials struct {
	ids     map[string]int32
	lengths map[byte][]int // by first byte, longest first
}

func newSpecials(tokens []Entry) specials {
	s := specials{map[string]int32{}, map[byte][]int{}}
	for id, token := range tokens {
		if token.Special && token.Bytes != "" {
			s.ids[token.Bytes] = int32(id)
			s.lengths[token.Bytes[0]] = append(s.lengths[token.Bytes[0]], len(token.Bytes))
		}
	}
	for first, lengths := range s.lengths {
		slices.SortFunc(lengths, func(a, b int) int { return b - a })
		s.lengths[first] = slices.Compact(lengths)
	}
	return s
}

// at is the longest special token that text begins with. Its length is 0 if there is none.
func (s specials) at(text string) (id int32, length int) {
	for _, length := range s.lengths[text[0]] {
		if id, found := s.ids[text[:min(length, len(text))]]; found {
			return id, min(length, len(text))
		}
	}
	return 0, 0
}
