package schema

import (
	"slices"

	"baton/internal/engine/grammar/automaton"
	"baton/internal/engine/grammar/document"
	"baton/internal/engine/grammar/rules"
)

type test int

const (
	never         test = iota
	among              // the text of a string or number is one of texts
	atLeast            // there are size or more characters, items or members
	every              // each item or member that is selected meets inner. The opposite is that one is there and does not.
	distinct           // no two items are equal
	unenforceable      // name says why
)

// condition is the smallest part of a schema, for one type of value.
type condition struct {
	test    test
	negated bool
	keyword *document.Value // that it comes from

	size    int32
	texts   *automaton.DFA // or the names that every selects, unless that is just name
	written *automaton.DFA // the few of a number's texts that are wanted, unless negated
	partial bool           // texts leaves out some that would do, so it has no opposite
	name    string
	listed  bool  // name has its place in the order of members
	from    int32 // every selects the items from this one up to size, which is left out
	inner   clause
}

func (c condition) opposite() condition {
	if c.test == distinct {
		return condition{test: unenforceable, keyword: c.keyword, name: "cannot be enforced where an array must not have it, as under not, if or oneOf: use anyOf"}
	}
	if c.partial {
		return condition{test: unenforceable, keyword: c.keyword, name: "cannot be enforced where a value must not have it, as under not, if or oneOf: use anyOf, or a pattern"}
	}
	c.negated = !c.negated
	return c
}

func (c *condition) selectsName(name string) bool {
	if c.texts != nil {
		return c.texts.Has(name)
	}
	return c.name == name
}

func (c *condition) selectsItem(index int32) bool { return c.from <= index && index < c.size }

// demands is what a selected item must meet: each of them, or if negated one of them.
func (c *condition) demands() clause {
	if c.negated {
		return c.inner.opposite()
	}
	return c.inner
}

// requires says that the condition is met only by a member of its name.
func (c *condition) requires() bool { return c.test == every && c.negated && c.texts == nil }

func required(name string) condition {
	return condition{test: every, negated: true, name: name, inner: forbidden}
}

func atMost(size int32) condition { return condition{test: atLeast, negated: true, size: size + 1} }

func cannotEnforce(why string) []condition { return []condition{{test: unenforceable, name: why}} }

// sizes are the limits on the number of characters, items or members.
func sizes(conditions []condition) (least, most int32) {
	most = rules.Unbounded
	for _, one := range conditions {
		switch {
		case one.test != atLeast:
		case one.negated:
			most = min(most, one.size-1)
		default:
			least = max(least, one.size)
		}
	}
	return least, most
}

// contradictory says that no value meets a case. It may miss that, but is never wrong.
func (c *compiler) contradictory(t jsonType, conditions []condition) bool {
	least, most := sizes(conditions)
	if !c.spend(len(conditions), nil) || least > most {
		return true
	}
	switch t {
	case stringType:
		return c.texts(automaton.Anything, conditions).Empty()
	case numberType:
		return c.texts(decimals(), conditions).Empty()
	case arrayType:
		for index := range min(least, prefixLength(conditions)+1) {
			if c.unmeetable(c.itemDemand(conditions, index)) {
				return true
			}
		}
	case objectType:
		return slices.ContainsFunc(conditions, func(one condition) bool {
			return one.requires() && c.unmeetable(c.memberDemand(conditions, one.name))
		})
	}
	return false
}

// unmeetable is contradictory for a whole demand.
func (c *compiler) unmeetable(demand []clause) bool {
	demand, key := c.simplify(demand)
	if known, found := c.impossible[key]; found {
		return known
	}
	c.impossible[key] = false // for a demand that comes back to itself
	outer := c.depth
	c.depth = 0
	defer func() { c.depth = outer }()
	for t := range jsonTypes {
		if c.anyMeetable(t, c.cases(t, demand)) {
			return false
		}
	}
	c.impossible[key] = true
	return true
}

func (c *compiler) anyMeetable(t jsonType, cases [][]condition) bool {
	return slices.ContainsFunc(cases, func(conditions []condition) bool { return !c.contradictory(t, conditions) })
}
