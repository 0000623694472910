// Package ebnf reads grammars in GBNF, the notation of llama.cpp and XGrammar.
package ebnf

import (
	"fmt"
	"math"
	"strings"

	"baton/internal/engine/grammar/automaton"
	"baton/internal/engine/grammar/rules"
)

const (
	maxNesting = 128
	nodeCost   = 8 // in steps of a Budget
)

// rule is made when its name is first met, which may be before its definition.
type rule struct {
	name    string
	node    *rules.Node
	at      int
	defined bool
}

type parser struct {
	scanner
	budget *automaton.Budget
	byName map[string]*rule
	order  []*rule
	depth  int
}

// Compile returns the rule named root.
func Compile(budget *automaton.Budget, source string) (*rules.Node, error) {
	p := &parser{scanner: scanner{source: source}, budget: budget, byName: map[string]*rule{}}
	for p.skipSpace(); p.more(); {
		p.definition()
	}
	for _, r := range p.order {
		if !r.defined {
			p.failAt(r.at, "the rule %.40s is never defined", r.name)
		}
	}
	if p.err == nil && p.byName["root"] == nil {
		return nil, fmt.Errorf("has no rule named root: begin with %q", "root ::= ...")
	}
	if p.err != nil {
		return nil, p.err
	}
	return p.byName["root"].node, nil
}

func (p *parser) rule(name string, at int) *rule {
	if p.byName[name] == nil {
		p.byName[name] = &rule{name: name, node: rules.Choice(), at: at}
		p.order = append(p.order, p.byName[name])
	}
	return p.byName[name]
}

func (p *parser) definition() {
	at := p.at
	name := p.name()
	if name == "" || !p.take("::=") {
		p.failAt(at, "expected a rule, as in name ::= \"text\"")
		return
	}
	r := p.rule(name, at)
	if r.defined {
		p.failAt(at, "the rule %.40s is defined twice: join the two with |", name)
	}
	r.defined, r.node.Parts = true, p.alternatives()
}

func (p *parser) alternatives() []*rules.Node {
	parts := []*rules.Node{p.sequence()}
	for p.take("|") {
		parts = append(parts, p.sequence())
	}
	return parts
}

func (p *parser) sequence() *rules.Node {
	var parts []*rules.Node
	for p.spend() && p.more() && !strings.ContainsRune("|)", p.peek()) && !p.atDefinition() {
		parts = append(parts, p.repetitions(p.atom()))
	}
	if len(parts) == 1 {
		return parts[0]
	}
	return rules.Sequence(parts...)
}

func (p *parser) spend() bool {
	if !p.budget.Spend(nodeCost) {
		p.failAt(p.at, "the grammar is too large to enforce: simplify it")
	}
	return p.err == nil
}

// atDefinition says that the next rule begins here. So a rule may take many lines.
func (p *parser) atDefinition() bool {
	ahead := p.scanner
	return ahead.name() != "" && ahead.take("::=")
}

func (p *parser) atom() *rules.Node {
	switch at := p.at; {
	case p.peek() == '"':
		return rules.Literal(p.quoted())
	case p.peek() == '[':
		ranges, negated := p.class()
		return rules.Strings(automaton.Over(p.budget, ranges, negated), 1, 1)
	case p.take("."):
		return rules.Strings(automaton.Anything, 1, 1)
	case p.take("(="):
		p.failAt(at, "the look-ahead (= ...) cannot be enforced: leave it out")
	case p.take("("):
		return p.group(at)
	default:
		if name := p.name(); name != "" {
			return p.rule(name, at).node
		}
		p.failAt(at, "expected a string, a class, a name or a group, but found %q", p.peek())
	}
	return rules.Choice()
}

func (p *parser) group(at int) *rules.Node {
	if p.depth++; p.depth > maxNesting {
		p.failAt(at, "groups are nested more than %d deep: name some of them", maxNesting)
	}
	node := rules.Choice(p.alternatives()...)
	if p.depth--; !p.take(")") {
		p.failAt(at, "this ( is never closed")
	}
	return node
}

func (p *parser) repetitions(node *rules.Node) *rules.Node {
	for p.spend() {
		least, most, found := p.counts()
		switch {
		case !found:
			return node
		case node.Kind == rules.StringsKind && node.Least == 1 && node.Most == 1: // a class, whose masks are quicker so
			node = rules.Strings(node.DFA, least, most)
		default:
			node = rules.Repeat(node, least, most)
		}
	}
	return node
}

func (p *parser) counts() (least, most int32, found bool) {
	at := p.at
	switch {
	case p.take("*"):
		return 0, rules.Unbounded, true
	case p.take("+"):
		return 1, rules.Unbounded, true
	case p.take("?"):
		return 0, 1, true
	case !p.take("{"):
		return 0, 0, false
	}
	least, given := p.number()
	if most = least; p.take(",") {
		if most, found = p.number(); !found {
			most = rules.Unbounded
		}
	}
	if !p.take("}") || !given && !found || least > most {
		p.failAt(at, "expected {n}, {n,} or {n,m}, with n up to m and both under %d", math.MaxInt32)
	}
	return least, most, true
}
