package match

import (
	"unicode/utf16"
	"unicode/utf8"

	"baton/internal/engine/grammar/automaton"
	"baton/internal/engine/grammar/rules"
)

const (
	firstAstral = 0x10000
	lastToken   = 1<<24 - 1
)

// LastToken is the highest character that can stand for a token.
const LastToken = rules.FirstToken + lastToken

// characters is a range, as written plainly or after a backslash.
type characters struct {
	automaton.Range
	escape bool
}

// spell is the ways to write a character of r: after a backslash, or else in more than one byte.
func (a *arena) spell(r automaton.Range, escape bool) term {
	if !escape {
		if r.Lo = max(r.Lo, utf8.RuneSelf); r.Lo > r.Hi {
			return nothing
		}
	}
	t, known := a.spellings[characters{r, escape}]
	if !known {
		if escape {
			t = a.spellEscapes(r)
		} else {
			t = a.spellUTF8(r)
		}
		a.spellings[characters{r, escape}] = t
	}
	return t
}

// numeral is a way to write the numbers of a range in digits of equal width.
type numeral struct {
	lo, hi        rune
	digits, width int
	lead          rune // is added to the first digit
}

var utf8Numerals = []numeral{
	{utf8.RuneSelf, 0x7ff, 2, 6, 0xc0},
	{0x800, automaton.FirstSurrogate - 1, 3, 6, 0xe0},
	{automaton.LastSurrogate + 1, firstAstral - 1, 3, 6, 0xe0},
	{firstAstral, utf8.MaxRune, 4, 6, 0xf0},
}

func (a *arena) spellUTF8(r automaton.Range) term {
	t := a.literal("\xff", a.numbers(max(r.Lo-rules.FirstToken, 0), r.Hi-rules.FirstToken, 3, 8, func(_ int, lo, hi rune) term {
		return a.bytes(byte(lo), byte(hi))
	}))
	for _, n := range utf8Numerals {
		t = a.union(t, a.numbers(max(r.Lo, n.lo), min(r.Hi, n.hi), n.digits, n.width, func(left int, lo, hi rune) term {
			if left == n.digits {
				return a.bytes(byte(n.lead+lo), byte(n.lead+hi))
			}
			return a.bytes(byte(0x80+lo), byte(0x80+hi))
		}))
	}
	return t
}

// numbers writes lo to hi in that many digits of width bits. digit spells a range of one digit, given how many are left.
func (a *arena) numbers(lo, hi rune, digits, width int, digit func(left int, lo, hi rune) term) term {
	if lo > hi {
		return nothing
	}
	if digits == 0 {
		return empty
	}
	shift := width * (digits - 1)
	low := rune(1)<<shift - 1
	switch {
	case lo>>shift == hi>>shift:
	case lo&low != 0:
		return a.union(a.numbers(lo, lo|low, digits, width, digit), a.numbers(lo|low+1, hi, digits, width, digit))
	case hi&low != low:
		return a.union(a.numbers(lo, hi&^low-1, digits, width, digit), a.numbers(hi&^low, hi, digits, width, digit))
	}
	return a.sequence(digit(digits, lo>>shift, hi>>shift), a.numbers(lo&low, hi&low, digits-1, width, digit))
}

// spellEscapes allows \u for what needs it, and for the rest only among many characters. So
// a name or a pattern's letter has one spelling, and a model that strays is not led through hex.
func (a *arena) spellEscapes(r automaton.Range) term {
	const escaped, letters = "\"\\/\b\f\n\r\t", `"\/bfnrt`
	t := a.hex(r.Lo, min(r.Hi, ' '-1))
	for i, c := range escaped {
		if r.Lo <= c && c <= r.Hi && (c != '/' || r.Lo < r.Hi) {
			t = a.union(t, a.bytes(letters[i], letters[i]))
		}
	}
	if r.Hi < utf8.MaxRune {
		return t
	}
	t = a.union(t, a.union(a.hex(r.Lo, automaton.FirstSurrogate-1), a.hex(max(r.Lo, automaton.LastSurrogate+1), firstAstral-1)))
	if r.Lo <= firstAstral {
		firstHigh, firstLow := utf16.EncodeRune(firstAstral)
		t = a.union(t, a.sequence(a.hex(firstHigh, firstLow-1), a.literal(`\`, a.hex(firstLow, automaton.LastSurrogate))))
	}
	return t
}

// hex is u and four digits.
func (a *arena) hex(lo, hi rune) term {
	return a.literal("u", a.numbers(lo, hi, 4, 4, func(_ int, lo, hi rune) term {
		t := nothing
		if lo < 10 {
			t = a.bytes(byte('0'+lo), byte('0'+min(hi, 9)))
		}
		if first, last := byte(max(lo, 10)-10), byte(hi-10); hi >= 10 {
			t = a.union(t, a.union(a.bytes('a'+first, 'a'+last), a.bytes('A'+first, 'A'+last)))
		}
		return t
	}))
}

// encode is the bytes of a literal.
func encode(text []rune) string {
	var bytes []byte
	for _, r := range text {
		if r >= rules.FirstToken {
			bytes = append(bytes, markedSpelling(r-rules.FirstToken)...)
		} else {
			bytes = utf8.AppendRune(bytes, r)
		}
	}
	return string(bytes)
}
