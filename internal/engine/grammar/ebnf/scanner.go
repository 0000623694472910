package ebnf

import (
	"fmt"
	"strconv"
	"strings"
	"unicode/utf8"

	"baton/internal/engine/grammar/automaton"
)

// scanner reads words, and the space after each. After its first error it is at the end.
type scanner struct {
	source string
	at     int
	err    error
}

func (s *scanner) failAt(at int, format string, args ...any) {
	if s.err == nil {
		before := s.source[:at]
		column := utf8.RuneCountInString(before[strings.LastIndexByte(before, '\n')+1:])
		s.err = fmt.Errorf("line %d, column %d: %s", 1+strings.Count(before, "\n"), 1+column, fmt.Sprintf(format, args...))
	}
	s.at = len(s.source)
}

func (s *scanner) more() bool { return s.at < len(s.source) }

func (s *scanner) peek() rune {
	r, _ := utf8.DecodeRuneInString(s.source[s.at:])
	return r
}

func (s *scanner) span(within func(rune) bool) string {
	from := s.at
	s.at = len(s.source) - len(strings.TrimLeftFunc(s.source[from:], within))
	return s.source[from:s.at]
}

func (s *scanner) skipSpace() {
	for s.span(isSpace); s.skip("#"); s.span(isSpace) {
		s.span(func(r rune) bool { return r != '\n' })
	}
}

func isSpace(r rune) bool { return strings.ContainsRune(" \t\r\n", r) }

func isDigit(r rune) bool { return '0' <= r && r <= '9' }

// skip passes text if it comes next.
func (s *scanner) skip(text string) bool {
	found := strings.HasPrefix(s.source[s.at:], text)
	if found {
		s.at += len(text)
	}
	return found
}

// take is skip for a whole word.
func (s *scanner) take(word string) bool {
	defer s.skipSpace()
	return s.skip(word)
}

func (s *scanner) name() string {
	defer s.skipSpace()
	return s.span(func(r rune) bool { return 'a' <= r|0x20 && r|0x20 <= 'z' || isDigit(r) || r == '_' || r == '-' })
}

func (s *scanner) number() (int32, bool) {
	defer s.skipSpace()
	at := s.at
	digits := s.span(isDigit)
	n, err := strconv.ParseInt(digits, 10, 32)
	if err != nil && digits != "" {
		s.failAt(at, "the count %.20s is too large", digits)
	}
	return int32(n), err == nil
}

func (s *scanner) quoted() string {
	at := s.at
	var text []rune
	for s.at++; s.more() && s.peek() != '"'; {
		text = append(text, s.character())
	}
	if !s.take(`"`) {
		s.failAt(at, "this string is never closed")
	}
	return string(text)
}

func (s *scanner) class() (ranges []automaton.Range, negated bool) {
	at := s.at
	s.at++
	negated = s.skip("^")
	for s.more() && s.peek() != ']' {
		first := s.character()
		last := first
		if !strings.HasPrefix(s.source[s.at:], "-]") && s.skip("-") {
			last = s.character()
		}
		if last < first {
			s.failAt(at, "the range %q-%q runs backwards", first, last)
		}
		ranges = append(ranges, automaton.Range{Lo: first, Hi: last})
	}
	if !s.take("]") {
		s.failAt(at, "this class is never closed")
	}
	return ranges, negated
}

// character reads one character of a string or a class.
func (s *scanner) character() rune {
	rest := s.source[s.at:]
	if len(rest) > 1 && rest[0] == '\\' && strings.IndexByte(`"'[]()^$-/.*+?{}|`, rest[1]) >= 0 {
		s.at += 2
		return rune(rest[1])
	}
	if s.skip(`\e`) {
		return 0x1b
	}
	r, _, tail, err := strconv.UnquoteChar(rest, 0)
	switch {
	case err == nil:
		s.at += len(rest) - len(tail)
	case s.skip(`\0`):
	default:
		s.failAt(s.at, `%.2q is not an escape: use \n, \r, \t, \xXX, \uXXXX, \UXXXXXXXX, or a backslash before punctuation`, rest)
	}
	return r
}
