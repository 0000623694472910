package schema

import (
	"baton/internal/engine/grammar/automaton"
	"baton/internal/engine/grammar/rules"
)

// White space is bounded, so that a model cannot spend its tokens on it. There is room for
// compact JSON, for a space after commas and colons, and for indented lines.
const (
	maxIndentSpaces = 40
	maxIndentTabs   = 10
)

var (
	gap = rules.Choice(rules.Sequence(), rules.Literal(" "), rules.Sequence(rules.Literal("\n"), rules.Choice(
		rules.Repeat(rules.Literal(" "), 0, maxIndentSpaces), rules.Repeat(rules.Literal("\t"), 1, maxIndentTabs))))
	comma = rules.Sequence(rules.Literal(","), gap)
	colon = rules.Sequence(rules.Literal(":"), rules.Repeat(rules.Literal(" "), 0, 1))
	quote = rules.Literal(`"`)
)

func quoted(texts *automaton.DFA, least, most int32) *rules.Node {
	inside := rules.Strings(texts, least, most)
	inside.Escaped = true
	return rules.Sequence(quote, inside, quote)
}

// separator is what comes before an item or a member, after that many others. The opening bracket has its gap.
func separator(count int32) *rules.Node {
	if count == 0 {
		return rules.Sequence()
	}
	return comma
}

func closing(bracket string, count int32) *rules.Node {
	if count == 0 {
		return rules.Literal(bracket)
	}
	return rules.Sequence(gap, rules.Literal(bracket))
}

// progress is how far an array or an object has come.
type progress struct {
	next   int   // of an object's known names
	count  int32 // of items or members, up to the last that makes a difference
	wanted uint8 // has a bit for each search that nothing has met yet
}

// maxSearches is how many conditions of one case may ask for some item or member, wherever it is.
const maxSearches = 4

// searches are the conditions that one item or member, of several, can meet.
type searches []condition

func (c *compiler) newSearches(conditions []condition, t jsonType) (s searches) {
	for _, one := range conditions {
		if one.test == every && one.negated && (t == arrayType || !one.requires()) {
			s = append(s, one)
		}
	}
	if len(s) > maxSearches {
		c.spend(rules.Unbounded, s[0].keyword)
		return nil
	}
	return s
}

func (s searches) all() uint8 { return 1<<len(s) - 1 }

// ways lists what one item can do for the wanted searches that select it: the
// clauses that it then has to meet, and the searches that are still wanted after it.
func (s searches) ways(wanted uint8, selects func(*condition) bool) func(func([]clause, uint8) bool) {
	return func(yield func([]clause, uint8) bool) {
		var open uint8
		for i := range s {
			if wanted>>i&1 != 0 && selects(&s[i]) {
				open |= 1 << i
			}
		}
		for met := range open + 1 {
			var demand []clause
			for i := range s {
				if met>>i&1 != 0 {
					demand = append(demand, s[i].demands())
				}
			}
			if met&^open == 0 && !yield(demand, wanted&^met) {
				return
			}
		}
	}
}
