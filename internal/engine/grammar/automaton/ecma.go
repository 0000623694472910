package automaton

import (
	"cmp"
	"errors"
	"fmt"
	"regexp"
	"strconv"
	"strings"
	"unicode/utf16"
)

// These are the insides of character classes. Each ends so that a dash after it is a dash.
const (
	spaces    = `\v\xa0\x{1680}\x{2000}-\x{200a}\x{2028}\x{2029}\x{202f}\x{205f}\x{3000}\x{feff}\s`
	nonSpaces = `\x00-\x08\x0e-\x1f!-\x9f\xa1-\x{167f}\x{1681}-\x{1fff}\x{200b}-\x{2027}\x{202a}-\x{202e}\x{2030}-\x{205e}\x{2060}-\x{2fff}\x{3001}-\x{fefe}\x{ff00}-\x{10ffff}`
	lineEnds  = `\n\r\x{2028}\x{2029}`
)

// These are what it costs to parse the constructs that stand for many characters, in steps of a Budget.
const (
	propertyCost = 2000
	foldingCost  = 40_000 // a class in a pattern that ignores case
)

var (
	unicodeEscape = regexp.MustCompile(`^\\u(?:([dD][89abAB][[:xdigit:]]{2})\\u([dD][c-fC-F][[:xdigit:]]{2})|([[:xdigit:]]{4})|\{([[:xdigit:]]{1,6})\})`)
	lookAround    = regexp.MustCompile(`^\(\?<?[=!]`)
	flagGroup     = regexp.MustCompile(`^\(\?([imsU]+)[-:)]`)
)

// translator rewrites a pattern of ECMA-262, which JSON Schema prescribes, for package regexp/syntax.
type translator struct {
	budget  *Budget
	flags   string
	inClass bool
}

func translate(budget *Budget, pattern string) (string, error) {
	t := translator{budget: budget}
	var out strings.Builder
	for pattern != "" {
		text, length, err := t.next(pattern)
		if err != nil {
			return "", err
		}
		out.WriteString(text)
		pattern = pattern[length:]
	}
	return out.String(), nil
}

// next translates the first bytes of rest, and says how many.
func (t *translator) next(rest string) (text string, length int, err error) {
	switch first := rest[0]; {
	case first == '\\' && len(rest) > 1:
		return t.escape(rest)
	case t.inClass && first == '[':
		return `\[`, 1, nil
	case t.inClass:
		t.inClass = first != ']'
	case first == '[':
		return t.openClass(rest)
	case first == '.' && !strings.Contains(t.flags, "s"):
		return "[^" + lineEnds + "]", 1, nil
	case first == '(' && lookAround.MatchString(rest):
		return "", 0, fmt.Errorf("the look-around %s...) cannot be enforced, unless it looks ahead from the ^ that begins every match: write the pattern without it", lookAround.FindString(rest))
	case first == '(' && flagGroup.MatchString(rest):
		t.flags += flagGroup.FindStringSubmatch(rest)[1]
	}
	return rest[:1], 1, nil
}

func (t *translator) openClass(rest string) (text string, length int, err error) {
	if strings.Contains(t.flags, "i") {
		t.budget.Spend(foldingCost)
	}
	switch {
	case strings.HasPrefix(rest, "[]"):
		return `[^\s\S]`, 2, nil
	case strings.HasPrefix(rest, "[^]"):
		return `(?s:.)`, 3, nil
	case strings.HasPrefix(rest, "[[:"):
		return "", 0, errors.New("classes such as [[:alpha:]] are not part of ECMA-262: list the characters")
	}
	t.inClass = true
	return "[", 1, nil
}

func (t *translator) escape(rest string) (text string, length int, err error) {
	switch letter := rest[1]; {
	case letter == 's':
		return t.class(spaces), 2, nil
	case letter == 'S':
		if strings.Contains(t.flags, "i") {
			t.budget.Spend(foldingCost)
		}
		return t.class(nonSpaces), 2, nil
	case letter == 'p' || letter == 'P':
		t.budget.Spend(propertyCost)
	case letter == 'b' && t.inClass:
		return `\x08`, 2, nil
	case letter == 'c' && len(rest) > 2 && 'a' <= rest[2]|0x20 && rest[2]|0x20 <= 'z':
		return fmt.Sprintf(`\x%02x`, rest[2]%32), 3, nil
	case letter == 'k' || '1' <= letter && letter <= '9':
		return "", 0, fmt.Errorf("the back-reference %s cannot be enforced: write the pattern without it", rest[:2])
	case letter == 'u':
		if m := unicodeEscape.FindStringSubmatch(rest); m != nil {
			r := hexRune(cmp.Or(m[1], m[3], m[4]))
			if m[2] != "" {
				r = utf16.DecodeRune(r, hexRune(m[2]))
			}
			return fmt.Sprintf(`\x{%x}`, r), len(m[0]), nil
		}
	}
	return rest[:2], 2, nil
}

func (t *translator) class(inside string) string {
	if t.inClass {
		return inside
	}
	return "[" + inside + "]"
}

func hexRune(digits string) rune {
	r, _ := strconv.ParseInt(digits, 16, 32) // unicodeEscape has checked them
	return rune(r)
}
