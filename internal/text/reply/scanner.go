package reply

import (
	"encoding/json/jsontext"
	"strings"
)

// scanner reads a text that is still being written. Where it needs a byte that has not come, it
// waits, so its callers read as if they had the whole text, and no cut can change what they find.
type scanner struct {
	text    []byte
	at      int
	ended   bool
	wait    func() bool       // false if no more will come
	markers map[string]string // those that the text has as marks
}

// has waits until the text has a byte at i, or has ended.
func (s *scanner) has(i int) bool {
	for i >= len(s.text) && !s.ended {
		if !s.wait() {
			s.ended = true
		}
	}
	return i < len(s.text)
}

func (s *scanner) more() bool { return s.has(s.at) }

// matching is how many bytes of want come next. It waits only while all of it still could.
func (s *scanner) matching(want string) (n int) {
	for n < len(want) && s.has(s.at+n) && s.text[s.at+n] == want[n] {
		n++
	}
	return n
}

func (s *scanner) marked(text string) string {
	if mark, ok := s.markers[text]; ok {
		return mark
	}
	return text
}

// sees says whether a text, or a marker, comes next.
func (s *scanner) sees(want string) bool {
	want = s.marked(want)
	return s.matching(want) == len(want)
}

// take is sees, and moves past what it saw.
func (s *scanner) take(want string) bool {
	seen := s.sees(want)
	if seen {
		s.at += len(s.marked(want))
	}
	return seen
}

// next is take after white space, which it moves past in any case.
func (s *scanner) next(want string) bool {
	s.skipSpace()
	return s.take(want)
}

// closes is take for the end of a call, which a stop string or the token limit may have cut off.
func (s *scanner) closes(want string) bool {
	want = s.marked(want)
	n := s.matching(want)
	if n < len(want) && s.has(s.at+n) {
		return false
	}
	s.at += n
	return true
}

// run takes the bytes that belong.
func (s *scanner) run(belongs func(byte) bool) string {
	from := s.at
	for s.more() && belongs(s.text[s.at]) {
		s.at++
	}
	return string(s.text[from:s.at])
}

func (s *scanner) skipSpace() { s.run(isSpace) }

// name takes the name of a function, a parameter or a channel.
func (s *scanner) name() string {
	return s.run(func(b byte) bool {
		return isAlphanumeric(b) || b >= 0x80 && b < firstMark || strings.IndexByte("_-.:/", b) >= 0
	})
}

func isSpace(b byte) bool { return b == ' ' || b == '\n' || b == '\t' || b == '\r' }

func isAlphanumeric(b byte) bool { return b >= '0' && b <= '9' || b|0x20 >= 'a' && b|0x20 <= 'z' }

// bracketed moves past a JSON string, object or list, and gives saw each byte. It checks little but
// stops at the first byte that JSON cannot have there, so a broken call does not swallow the next.
func (s *scanner) bracketed(saw func(byte)) (complete bool) {
	depth, quoted, escaped := 0, false, false
	for s.more() {
		switch b := s.text[s.at]; {
		case b >= firstMark, quoted && b < ' ':
			return false
		case escaped:
			escaped = false
		case b == '"':
			quoted = !quoted
		case quoted:
			escaped = b == '\\'
		case b == '{' || b == '[':
			depth++
		case depth == 0:
			return false
		case b == '}' || b == ']':
			depth--
		case !isAlphanumeric(b) && !isSpace(b) && strings.IndexByte(",:+-.", b) < 0:
			return false
		}
		saw(s.text[s.at])
		if s.at++; depth == 0 && !quoted {
			return true
		}
	}
	return false
}

// json takes a valid string, object or list after white space, or returns nil.
func (s *scanner) json() jsontext.Value {
	s.skipSpace()
	from := s.at
	if !s.bracketed(func(byte) {}) || !jsontext.Value(s.text[from:s.at]).IsValid() {
		return nil
	}
	return s.text[from:s.at]
}

// jsonString takes a string after white space.
func (s *scanner) jsonString() (text string, ok bool) {
	if s.skipSpace(); !s.sees(`"`) {
		return "", false
	}
	unquoted, err := jsontext.AppendUnquote(nil, s.json())
	return string(unquoted), err == nil
}

// list takes items that commas part, and then end. It allows a comma after the last.
func (s *scanner) list(end string, item func() bool) bool {
	for !s.next(end) {
		if !item() {
			return false
		}
		if !s.next(",") {
			return s.take(end)
		}
	}
	return true
}
