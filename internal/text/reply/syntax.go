package reply

import (
	"fmt"
	"slices"
	"strings"

	"baton/internal/text/tokenizer"
)

// firstMark is the lowest of the bytes that UTF-8 never has. In a parser's text each marker that is
// a special token is one such byte, so a model that only spells a marker's name is not taken at its word.
const firstMark = 0xF5

// Syntax is the parsers of one model, fitted to its tokenizer. It is safe for concurrent use.
type Syntax struct {
	Names
	Form    Form    // zero if Tools is None
	Section Section // zero for harmony, and if Reasoning is None
	// Marks gives the byte that stands for a special token in the text that a Parser is given.
	Marks map[int32]byte
	// EndTokens end a turn, whatever the model's own files say.
	EndTokens []int32

	tokenizer *tokenizer.Tokenizer
	read      func(*Parser) ([]Call, bool)
	spellings []string // of each mark
	marker    *strings.Replacer
	markers   map[string]string // what marker makes of each
}

// NewSyntax takes names that Names.For has returned.
func NewSyntax(names Names, tok *tokenizer.Tokenizer) (*Syntax, error) {
	family := families[names.Tools]
	s := &Syntax{
		Names: names, Form: family.form, Section: sections[names.Reasoning],
		Marks: map[int32]byte{}, tokenizer: tok, read: family.read, markers: map[string]string{},
	}
	if _, has := tok.Added(mistralArguments); has && s.Form == mistralListForm {
		s.Form = mistralForm
	}
	if names.Harmony() {
		family = families[Harmony]
	}
	var pairs []string
	for _, marker := range append([]string{s.Section.Open, s.Section.Close}, family.markers...) {
		id, added := tok.Added(marker)
		switch {
		case added && tok.Special(id):
			s.Marks[id] = byte(firstMark + len(s.spellings))
			s.spellings, s.markers[marker] = append(s.spellings, marker), string([]byte{s.Marks[id]})
			pairs = append(pairs, marker, s.markers[marker])
		case names.Harmony() && marker != "":
			return nil, fmt.Errorf("harmony needs the special token %s, which the tokenizer lacks: use gpt-oss's tokenizer, or another tool_parser and reasoning_parser", marker)
		}
		if marker == EndCall || marker == Return {
			s.EndTokens = append(s.EndTokens, id)
		}
	}
	s.marker = strings.NewReplacer(pairs...)
	return s, nil
}

// Opening is where a prompt leaves the model.
type Opening int

// The values of Opening.
const (
	Fresh       Opening = iota // it may reason first
	InReasoning                // the prompt has begun the reasoning
	InContent                  // the prompt has ended or skipped it
)

// tailTokens is room for a marker that is spelled out, and white space after it.
const tailTokens = 16

// Opening reads the end of a prompt, which is all that a generation worker has of the conversation.
func (s *Syntax) Opening(prompt []int32) Opening {
	if s.Harmony() {
		return s.harmonyOpening(prompt)
	}
	switch tail := strings.TrimSpace(s.tokenizer.Decode(prompt[max(len(prompt)-tailTokens, 0):], false)); {
	case s.Section == Section{}, strings.HasSuffix(tail, s.Section.Close):
		return InContent
	case strings.HasSuffix(tail, s.Section.Open):
		return InReasoning
	}
	return Fresh
}

// Continuing corrects the Opening of a prompt that ends with the start of an answer, whose reasoning may
// have begun or ended long before the prompt's end. midText says that the last part has words already.
func (s *Syntax) Continuing(opening Opening, start string) (_ Opening, midText bool) {
	start = strings.TrimSpace(start)
	switch thought, thinks := strings.CutPrefix(start, s.Section.Open); {
	case start == "":
		return opening, false
	case s.Section == Section{}:
		return InContent, true
	case thinks && !strings.Contains(thought, s.Section.Close):
		return InReasoning, thought != ""
	}
	return InContent, !strings.HasSuffix(start, s.Section.Close)
}

// harmonyOpening looks for a message that the prompt leaves unfinished.
func (s *Syntax) harmonyOpening(prompt []int32) Opening {
	for i, id := range slices.Backward(prompt) {
		mark, marked := s.Marks[id]
		switch {
		case !marked:
		case s.spellings[mark-firstMark] != Message:
			return Fresh
		case strings.HasSuffix(s.tokenizer.Decode(prompt[max(i-tailTokens, 0):i], false), Channel+"analysis"):
			return InReasoning
		default:
			return InContent
		}
	}
	return Fresh
}
