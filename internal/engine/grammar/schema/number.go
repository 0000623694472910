package schema

import (
	"slices"
	"strconv"
	"sync"

	"baton/internal/engine/grammar/automaton"
	"baton/internal/engine/grammar/document"
	"baton/internal/engine/grammar/rules"
)

// fixed is the strings that match all of these patterns of ours. They are compiled when first needed.
func fixed(patterns ...string) func() *automaton.DFA {
	return sync.OnceValue(func() *automaton.DFA {
		budget, all := automaton.NewBudget(rules.Unbounded), automaton.Anything
		for _, pattern := range patterns {
			dfa, err := automaton.Regex(budget, pattern)
			if err != nil {
				panic(err)
			}
			all = automaton.Intersect(budget, all, dfa)
		}
		return all
	})
}

// A number with any condition is written as a decimal: without an exponent, and never as minus zero.
var (
	anyNumbers    = fixed(`-?(0|[1-9]\d*)(\.\d+)?([eE][-+]?\d{1,3})?`)
	decimals      = fixed(`(0|-?[1-9]\d*)(\.\d+)?|-0\.0*[1-9]\d*`)
	wholeDecimals = fixed(`(0|-?[1-9]\d*)(\.0+)?`)
	integers      = fixed(`0|-?[1-9]\d*`)
)

// numberTexts is the ways to write the numbers of one case.
func (c *compiler) numberTexts(conditions []condition) *automaton.DFA {
	if len(conditions) == 0 {
		return anyNumbers()
	}
	texts := decimals()
	for _, one := range conditions {
		if one.written != nil && !one.negated {
			texts = c.narrow(narrowing{from: texts, by: one.written})
		}
	}
	return c.texts(texts, conditions)
}

func (c *compiler) numberKeyword(keyword *document.Value) []condition {
	switch name := keyword.Name; {
	case name == "minimum":
		return []condition{c.bound(c.decimal(keyword), +1, keyword.Parent.Get("exclusiveMinimum").IsTrue())}
	case name == "maximum":
		return []condition{c.bound(c.decimal(keyword), -1, keyword.Parent.Get("exclusiveMaximum").IsTrue())}
	case name == "exclusiveMinimum" && !keyword.IsBool(): // in draft 4 it qualifies minimum
		return []condition{c.bound(c.decimal(keyword), +1, true)}
	case name == "exclusiveMaximum" && !keyword.IsBool():
		return []condition{c.bound(c.decimal(keyword), -1, true)}
	case name == "multipleOf":
		return c.multiples(keyword)
	}
	return nil
}

// amongNumbers admits any decimal of those values, and wants them written in the shortest way or as the schema has them.
func (c *compiler) amongNumbers(keyword *document.Value, values []*document.Value) condition {
	var words []string
	for _, v := range values {
		if !c.spend(stepCost, keyword) {
			break
		}
		words = append(words, c.decimal(v).String(), v.Text)
	}
	written := automaton.Intersect(c.budget, decimals(), automaton.Words(c.budget, words))
	return condition{test: among, keyword: keyword, written: written, texts: c.withZeros(written)}
}

// withZeros is the decimals of texts, with any zeros after their last digit.
func (c *compiler) withZeros(texts *automaton.DFA) *automaton.DFA {
	type place struct {
		state         int32
		point, padded bool // a point has been read; what has been read is one of texts and then padding
	}
	if texts.Empty() {
		return texts
	}
	return automaton.Explore(c.budget, place{}, func(from place, edge func(automaton.Range, place)) bool {
		complete := from.padded || from.state != automaton.Dead && texts.States[from.state].Accepts
		for _, r := range numberCharacters {
			to := place{texts.Step(from.state, r), from.point || r == '.', complete && (r == '.' && !from.point || r == '0' && from.point)}
			if to.state != automaton.Dead || to.padded {
				edge(automaton.Range{Lo: r, Hi: r}, to)
			}
		}
		return complete
	})
}

const numberCharacters = "-.0123456789"

// maxDivisor is the most that the digits of multipleOf may come to.
const maxDivisor = 10_000

// multiples keeps the remainder of the digits so far, as a whole number of the divisor's last place.
func (c *compiler) multiples(keyword *document.Value) []condition {
	d := c.decimal(keyword)
	divisor, err := strconv.Atoi(d.whole + d.fraction)
	switch {
	case d.negative || divisor == 0:
		c.fail(keyword.Want("a number above 0"))
		return nil
	case err != nil || divisor > maxDivisor:
		return cannotEnforce("cannot be enforced if its digits come to more than 10000: leave it out, and check the finished output")
	}
	type division struct{ remainder, places int } // places is -1 before the point
	texts := automaton.Explore(c.budget, division{0, -1}, func(from division, edge func(automaton.Range, division)) bool {
		for _, r := range numberCharacters {
			switch only := (automaton.Range{Lo: r, Hi: r}); {
			case r == '-' && from == division{0, -1}, r == '0' && from.places == len(d.fraction):
				edge(only, from)
			case r == '.' && from.places < 0:
				edge(only, division{from.remainder, 0})
			case r >= '0' && from.places < len(d.fraction):
				edge(only, division{(10*from.remainder + int(r-'0')) % divisor, from.places + min(from.places+1, 1)})
			}
		}
		for range len(d.fraction) - max(from.places, 0) {
			from.remainder = 10 * from.remainder % divisor
		}
		return from.remainder == 0
	})
	return []condition{{test: among, texts: texts}}
}

// integerFormats are those of OpenAPI and of Rust's schemars, with their limits.
var integerFormats = map[string][2]string{
	"int8": {"-128", "127"}, "int16": {"-32768", "32767"}, "int32": {"-2147483648", "2147483647"},
	"int64": {"-9223372036854775808", "9223372036854775807"}, "int": {"-9223372036854775808", "9223372036854775807"},
	"uint8": {"0", "255"}, "uint16": {"0", "65535"}, "uint32": {"0", "4294967295"},
	"uint64": {"0", "18446744073709551615"}, "uint": {"0", "18446744073709551615"},
}

// numberFormat says whether a format is one for numbers, and what it demands of them.
func (c *compiler) numberFormat(name string) (_ []condition, known bool) {
	limits, known := integerFormats[name]
	if !known {
		return nil, slices.Contains([]string{"float", "double"}, name)
	}
	return []condition{
		{test: among, texts: wholeDecimals(), written: integers()},
		c.bound(parseDecimal(limits[0], 0), +1, false), c.bound(parseDecimal(limits[1], 0), -1, false),
	}, true
}
