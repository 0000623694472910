package automaton

import "strings"

// lookAhead is a pattern that the start of a string must match, or if negated must not.
type lookAhead struct {
	pattern string
	negated bool
}

// cutLookAheads takes the look-aheads that stand at the start of every match, where schema
// generators put them. Each is then a condition of its own on the string. Any others stay in rest.
func cutLookAheads(pattern string, anywhere bool) (found []lookAhead, rest string) {
	rest, anchored := strings.CutPrefix(pattern, "^")
	for strings.HasPrefix(rest, "(?=") || strings.HasPrefix(rest, "(?!") {
		inside := rest[len("(?="):]
		end := outermost(inside, ')')
		if end < 0 {
			return nil, pattern
		}
		found, rest = append(found, lookAhead{"^(?:" + inside[:end] + ")", rest[2] == '!'}), inside[end+1:]
	}
	if found == nil || anywhere && !anchored || outermost(rest, '|') >= 0 || strings.IndexAny(rest, "*+?{") == 0 {
		return nil, pattern
	}
	return found, "^" + rest
}

// outermost is the index of the first want that is in no group, class or escape, or else -1.
func outermost(pattern string, want byte) int {
	depth, inClass := 0, false
	for i := 0; i < len(pattern); i++ {
		switch b := pattern[i]; {
		case b == '\\':
			i++
		case inClass || b == '[':
			inClass = b != ']'
		case b == want && depth == 0:
			return i
		case b == '(':
			depth++
		case b == ')':
			depth--
		}
	}
	return -1
}
