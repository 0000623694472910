package grammar

import (
	"crypto/sha256"
	"fmt"
	"hash"
)

// Unbounded is a Repeat without an upper limit.
const Unbounded = -1

// Expr describes the outputs that are allowed. Making one costs next to nothing and
// never fails: it is read and checked by Compiler.Compile. It never changes.
type Expr struct {
	form     form
	field    string // what errors call text
	text     string
	stops    []string
	parts    []*Expr
	min, max int
}

type form int

const (
	literalForm form = iota
	tokenForm
	sequenceForm
	choiceForm
	repeatForm
	textForm
	untilForm
	schemaForm
	regexForm
	ebnfForm
	structuralTagForm
	strippedForm
)

// Literal is exactly this text. A special token's spelling in it stands for that token.
func Literal(text string) *Expr { return &Expr{form: literalForm, text: text} }

// Token is exactly this token, special or not.
func Token(id int32) *Expr { return &Expr{form: tokenForm, min: int(id)} }

// Sequence is its parts, one after another. With none it is the empty output.
func Sequence(parts ...*Expr) *Expr { return &Expr{form: sequenceForm, parts: parts} }

// Choice is any one of its parts.
func Choice(parts ...*Expr) *Expr { return &Expr{form: choiceForm, parts: parts} }

// Repeat is part, from least to most times. most may be Unbounded.
func Repeat(part *Expr, least, most int) *Expr {
	return &Expr{form: repeatForm, parts: []*Expr{part}, min: least, max: most}
}

// Optional is part or nothing.
func Optional(part *Expr) *Expr { return Repeat(part, 0, 1) }

// Text is any text, even none, that has none of the excluded strings. They are read as by Literal.
func Text(excluded ...string) *Expr { return &Expr{form: textForm, stops: excluded} }

// Until is any text up to and including the first of its stops. They are read as by Literal.
func Until(stops ...string) *Expr { return &Expr{form: untilForm, stops: stops} }

// JSON is a value that a JSON Schema admits, with no white space around it.
// Errors call the schema field.
func JSON(field string, schema []byte) *Expr {
	return &Expr{form: schemaForm, field: field, text: string(schema)}
}

// Regex is a text that the pattern matches from end to end.
func Regex(field, pattern string) *Expr { return &Expr{form: regexForm, field: field, text: pattern} }

// EBNF is a text that the rule named root derives.
func EBNF(field, rules string) *Expr { return &Expr{form: ebnfForm, field: field, text: rules} }

// StructuralTag is a text in a format of XGrammar's structural tags, given as JSON.
func StructuralTag(field string, format []byte) *Expr {
	return &Expr{form: structuralTagForm, field: field, text: string(format)}
}

// SpaceStripped is whole, for a reader who drops one space from the start of the output.
func SpaceStripped(whole *Expr) *Expr { return &Expr{form: strippedForm, parts: []*Expr{whole}} }

// digest is the same for equal descriptions.
type digest [sha256.Size]byte

func (e *Expr) digest() digest {
	h := sha256.New()
	e.write(h)
	return digest(h.Sum(nil))
}

func (e *Expr) write(h hash.Hash) {
	_, _ = fmt.Fprintf(h, "%d %d %d %q %q %d %d:%s", e.form, e.min, e.max, e.field, e.stops, len(e.parts), len(e.text), e.text) // a hash takes everything
	for _, part := range e.parts {
		part.write(h)
	}
}
