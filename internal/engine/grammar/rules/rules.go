// Package rules is the form that schemas, patterns and EBNF are all compiled to: a
// context-free grammar whose leaves are literals and automata. Package match runs it.
package rules

import (
	"fmt"
	"unicode"

	"baton/internal/engine/grammar/automaton"
)

// Unbounded is an upper limit that is none.
const Unbounded = automaton.Never

// FirstToken is the character that stands for token 0. Tokens follow the real characters.
const FirstToken = unicode.MaxRune + 1

// Kind is what a Node matches.
type Kind uint8

// The kinds of Node.
const (
	ChoiceKind   Kind = iota // one of Parts
	SequenceKind             // all of Parts, in order
	RepeatKind               // its one part, Least to Most times
	LiteralKind              // Text
	StringsKind              // a string of DFA, of Least to Most characters
	UnspacedKind             // its one part, unless that begins with a space
)

// Node is a set of texts. Nodes may form cycles, and may match nothing.
type Node struct {
	Kind        Kind
	Parts       []*Node
	Least, Most int32
	Text        []rune
	DFA         *automaton.DFA
	Escaped     bool // the strings are written as between the quotes of JSON
}

// Choice is any one of parts. A recursive rule is a Choice that is given its parts later.
func Choice(parts ...*Node) *Node { return &Node{Kind: ChoiceKind, Parts: parts} }

// Sequence is parts, one after another.
func Sequence(parts ...*Node) *Node { return &Node{Kind: SequenceKind, Parts: parts} }

// Repeat is part, from least to most times.
func Repeat(part *Node, least, most int32) *Node {
	return &Node{Kind: RepeatKind, Parts: []*Node{part}, Least: least, Most: most}
}

// Literal is exactly text.
func Literal(text string) *Node { return &Node{Kind: LiteralKind, Text: []rune(text)} }

// Strings is those of dfa's strings that have least to most characters.
func Strings(dfa *automaton.DFA, least, most int32) *Node {
	return &Node{Kind: StringsKind, DFA: dfa, Least: least, Most: most}
}

// Error is a fault in a client's description of an output.
type Error struct {
	Field   string // the place in the request
	Message string // the cause and the remedy
}

func (e *Error) Error() string { return e.Field + ": " + e.Message }

// Errorf makes an Error.
func Errorf(field, format string, args ...any) error {
	return &Error{field, fmt.Sprintf(format, args...)}
}
