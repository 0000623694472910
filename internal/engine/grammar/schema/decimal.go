package schema

import (
	"cmp"
	"strconv"
	"strings"

	"baton/internal/engine/grammar/automaton"
	"baton/internal/engine/grammar/document"
)

// decimal is an exact number. whole has no leading zero unless it is "0", and fraction no trailing one.
type decimal struct {
	negative        bool
	whole, fraction string
}

// maxDigits is enough for any float64.
const maxDigits = 400

func (c *compiler) decimal(v *document.Value) decimal {
	mantissa, exponent, _ := strings.Cut(strings.ToLower(v.Text), "e")
	shift, err := strconv.Atoi(cmp.Or(exponent, "0"))
	if !v.IsNumber() || err != nil || shift > maxDigits || shift < -maxDigits || len(mantissa) > maxDigits {
		c.fail(v.Want("a number of up to 400 digits"))
		return decimal{whole: "1"}
	}
	return parseDecimal(mantissa, shift)
}

// parseDecimal reads digits with a sign and a point, and multiplies them by a power of ten.
func parseDecimal(text string, shift int) decimal {
	unsigned, negative := strings.CutPrefix(text, "-")
	whole, fraction, _ := strings.Cut(unsigned, ".")
	zeros := strings.Repeat("0", max(shift, -shift))
	digits, point := zeros+whole+fraction+zeros, len(zeros)+len(whole)+shift
	d := decimal{whole: cmp.Or(strings.TrimLeft(digits[:point], "0"), "0"), fraction: strings.TrimRight(digits[point:], "0")}
	d.negative = negative && d != decimal{whole: "0"}
	return d
}

func (d decimal) String() string {
	text := strings.TrimSuffix(d.whole+"."+d.fraction, ".")
	if d.negative {
		return "-" + text
	}
	return text
}

// comparison is how a decimal that is being read compares with a limit, in magnitude.
type comparison struct {
	negative, point bool
	digits          int // since the start or the point, up to the last that makes a difference
	order           int // of the digits so far
}

// boundary is a limit, and the side of it that is admitted: +1 for above.
type boundary struct {
	limit     decimal
	side      int
	exclusive bool
}

func (c *compiler) bound(limit decimal, side int, exclusive bool) condition {
	key := boundary{limit, side, exclusive}
	if known := c.bounds[key]; known != nil {
		return condition{test: among, texts: known}
	}
	c.bounds[key] = automaton.Explore(c.budget, comparison{}, func(from comparison, edge func(automaton.Range, comparison)) bool {
		for _, r := range numberCharacters {
			edge(automaton.Range{Lo: r, Hi: r}, from.after(r, limit))
		}
		order := from.result(limit)
		return order == side || order == 0 && !exclusive
	})
	return condition{test: among, texts: c.bounds[key]}
}

func (s comparison) after(r rune, limit decimal) comparison {
	digits := limit.whole
	switch {
	case r == '-':
		return comparison{negative: true}
	case r == '.' && !s.point:
		return comparison{negative: s.negative, point: true, order: cmp.Or(cmp.Compare(s.digits, len(digits)), s.order)}
	case s.point && s.order != 0:
		return comparison{negative: s.negative, point: true, order: s.order}
	case s.point:
		digits = limit.fraction
	}
	if s.digits < len(digits) {
		s.digits, s.order = s.digits+1, cmp.Or(s.order, cmp.Compare(r, rune(digits[s.digits])))
	} else if !s.point || r != '0' {
		s.order = +1
	}
	return s
}

// result compares what has been read with the limit.
func (s comparison) result(limit decimal) int {
	if !s.point {
		s = s.after('.', limit)
	}
	order := cmp.Or(s.order, cmp.Compare(s.digits, len(limit.fraction)))
	if s.negative != limit.negative {
		order = +1
	}
	if s.negative {
		return -order
	}
	return order
}
