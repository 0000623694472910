// Package schema turns a JSON Schema into rules for the JSON texts that it admits.
//
// Each type of value is treated by itself. For one type, a schema is a formula over a few sorts of
// condition, each of which has an opposite. The formula is multiplied out into cases, and each case
// becomes a rule. So allOf, anyOf, oneOf, not and if are exact, and need nothing of their own at run time.
package schema

import (
	"cmp"
	"encoding/binary"
	"slices"

	"baton/internal/engine/grammar/automaton"
	"baton/internal/engine/grammar/document"
	"baton/internal/engine/grammar/rules"
)

// jsonType is a type of value. true and false are types of their own, since no keyword but type and enum speaks of them.
type jsonType int

const (
	objectType jsonType = iota
	arrayType
	stringType
	numberType
	trueType
	falseType
	nullType
	jsonTypes
)

// clause is one demand on a value. The zero value demands nothing, and its opposite cannot be met.
type clause struct {
	*document.Value
	constant bool // the value must equal this one, which is no schema
	negated  bool
}

var forbidden = clause{negated: true}

func (c clause) opposite() clause {
	c.negated = !c.negated
	return c
}

// compiler goes on after its first error, but does no more work.
type compiler struct {
	budget *automaton.Budget
	root   *document.Value
	err    error
	depth  int // of schemas that apply to one value

	numbers    map[clause]uint32 // for the keys of the next two
	values     map[string]*rules.Node
	impossible map[string]bool
	conditions map[typedClause][]condition
	patterns   map[string]*automaton.DFA
	bounds     map[boundary]*automaton.DFA
	narrowed   map[narrowing]*automaton.DFA
	names      map[string]*document.Value // by $id and $anchor; made when first needed
	anyString  *rules.Node
}

// Compile returns the values that a schema admits, with no white space around them. Its errors are *rules.Error.
func Compile(budget *automaton.Budget, schema *document.Value) (*rules.Node, error) {
	c := &compiler{
		budget: budget, root: schema, numbers: map[clause]uint32{}, values: map[string]*rules.Node{}, impossible: map[string]bool{},
		conditions: map[typedClause][]condition{}, patterns: map[string]*automaton.DFA{},
		bounds: map[boundary]*automaton.DFA{}, narrowed: map[narrowing]*automaton.DFA{},
		anyString: quoted(automaton.Anything, 0, rules.Unbounded),
	}
	node := c.value([]clause{{Value: schema}})
	c.spend(0, schema)
	return node, c.err
}

func (c *compiler) fail(err error) {
	if c.err == nil {
		c.err = err
	}
}

// spend says whether to go on. If the budget runs out it blames a place, or else the whole schema.
func (c *compiler) spend(steps int, at *document.Value) bool {
	if !c.budget.Spend(steps) && c.err == nil {
		c.err = cmp.Or(at, c.root).Errorf("makes the schema too large to enforce: use fewer alternatives, patterns or counted limits")
	}
	return c.err == nil
}

// simplify drops the clauses that demand nothing or come twice, and returns a key for the rest.
func (c *compiler) simplify(demand []clause) (_ []clause, key string) {
	var kept []clause
	var packed []byte
	for _, one := range demand {
		if one != (clause{}) && c.spend(4+len(kept), one.Value) && !slices.Contains(kept, one) {
			if c.numbers[one] == 0 {
				c.numbers[one] = uint32(len(c.numbers) + 1)
			}
			kept, packed = append(kept, one), binary.LittleEndian.AppendUint32(packed, c.numbers[one])
		}
	}
	return kept, string(packed)
}

// value is the rule for the values that meet every clause.
func (c *compiler) value(demand []clause) *rules.Node {
	demand, key := c.simplify(demand)
	if node := c.values[key]; node != nil {
		return node
	}
	node := rules.Choice()
	c.values[key] = node
	for t := range jsonTypes {
		for _, conditions := range c.cases(t, demand) {
			node.Parts = append(node.Parts, c.write(t, conditions))
		}
	}
	return node
}

// write is the rule for one case.
func (c *compiler) write(t jsonType, conditions []condition) *rules.Node {
	if !c.spend(16+len(conditions), nil) || !c.enforceable(t, conditions) {
		return rules.Choice()
	}
	switch t {
	case objectType:
		return c.object(conditions)
	case arrayType:
		return c.array(conditions)
	case stringType:
		if len(conditions) == 0 {
			return c.anyString
		}
		least, most := sizes(conditions)
		return quoted(c.texts(automaton.Anything, conditions), least, most)
	case numberType:
		return rules.Strings(c.numberTexts(conditions), 0, rules.Unbounded)
	case trueType:
		return rules.Literal("true")
	case falseType:
		return rules.Literal("false")
	}
	return rules.Literal("null")
}

// enforceable refuses a case that has a keyword which cannot be enforced, unless the case is empty anyway.
func (c *compiler) enforceable(t jsonType, conditions []condition) bool {
	for _, one := range conditions {
		if one.test == unenforceable {
			if !c.contradictory(t, conditions) {
				c.fail(one.keyword.Errorf("%s", one.name))
			}
			return false
		}
	}
	return true
}

// texts is those of from that meet the conditions on a string's or a number's text.
func (c *compiler) texts(from *automaton.DFA, conditions []condition) *automaton.DFA {
	for _, one := range conditions {
		if one.test == among {
			from = c.narrow(narrowing{from, one.texts, one.negated})
			c.spend(1, one.keyword)
		}
	}
	return from
}

// narrowing is the texts of from that are among those of by, or if negated are not.
type narrowing struct {
	from, by *automaton.DFA
	negated  bool
}

func (c *compiler) narrow(n narrowing) *automaton.DFA {
	switch {
	case c.narrowed[n] != nil:
	case n.negated:
		c.narrowed[n] = automaton.Subtract(c.budget, n.from, n.by)
	default:
		c.narrowed[n] = automaton.Intersect(c.budget, n.from, n.by)
	}
	return c.narrowed[n]
}

func (c *compiler) pattern(at *document.Value, pattern string) *automaton.DFA {
	if c.patterns[pattern] == nil {
		dfa, err := automaton.Search(c.budget, pattern)
		if err != nil {
			c.fail(at.Errorf("%v", err))
			return &automaton.DFA{}
		}
		c.patterns[pattern] = dfa
	}
	return c.patterns[pattern]
}
