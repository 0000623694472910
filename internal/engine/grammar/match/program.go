package match

import (
	"fmt"
	"slices"

	"baton/internal/engine/grammar/automaton"
	"baton/internal/engine/grammar/rules"
)

// program is a grammar's nodes, numbered from the root at 0, with what is known of each. It never changes.
type program struct {
	rules []rule
	named []int32 // the tokens that it has as such
	bytes int     // of memory, roughly
}

type rule struct {
	*rules.Node
	parts, users       []int32
	possible, nullable bool
	lengths            automaton.Lengths
	plain              plainRuns
}

// ruleCost is the steps of a Budget that a rule takes to number, solve and turn into a term.
const ruleCost = 24

func newProgram(root *rules.Node, budget *automaton.Budget) *program {
	p := &program{rules: []rule{{Node: root}}}
	numbers := map[*rules.Node]int32{root: 0}
	for i := 0; i < len(p.rules) && budget.Spend(ruleCost+2*len(p.rules[i].Parts)+4*len(p.rules[i].Text)); i++ {
		for _, part := range p.rules[i].Parts {
			number, known := numbers[part]
			if !known {
				number = int32(len(p.rules))
				numbers[part], p.rules = number, append(p.rules, rule{Node: part})
			}
			p.rules[i].parts, p.rules[number].users = append(p.rules[i].parts, number), append(p.rules[number].users, int32(i))
		}
		p.study(&p.rules[i], budget)
	}
	if budget.Spent() {
		return nil
	}
	p.named = slices.Compact(slices.Sorted(slices.Values(p.named)))
	p.solve(func(r *rule) *bool { return &r.possible }, func(r *rule) bool {
		return r.Kind == rules.LiteralKind || !r.DFA.Empty() && r.lengths.Reach(0, r.Least, r.Most)
	})
	p.solve(func(r *rule) *bool { return &r.nullable }, func(r *rule) bool {
		return r.possible && len(r.Text) == 0 && r.Least == 0 && (r.Kind == rules.LiteralKind || r.DFA.States[0].Accepts)
	})
	return p
}

// study works out what can be known of a rule by itself.
func (p *program) study(r *rule, budget *automaton.Budget) {
	const ruleBytes, stateBytes, edgeBytes = 320, 48, 12
	p.bytes += ruleBytes + 4*len(r.Text)
	for _, character := range r.Text {
		p.name(character)
	}
	if r.Kind != rules.StringsKind {
		return
	}
	for _, state := range r.DFA.States {
		budget.Spend(8 + 2*len(state.Edges))
		p.bytes += stateBytes + edgeBytes*len(state.Edges) + 4*int(r.Least)
		for _, e := range state.Edges {
			if e.Lo == e.Hi {
				p.name(e.Lo)
			}
		}
	}
	if r.lengths = r.DFA.Lengths(budget, r.Least); !budget.Spent() {
		r.plain = newPlainRuns(r)
	}
}

func (p *program) name(character rune) {
	if character >= rules.FirstToken {
		p.named = append(p.named, character-rules.FirstToken)
	}
}

// solve finds the rules that have a string of some sort, given the leaves that do, in linear time.
func (p *program) solve(holds func(*rule) *bool, leaf func(*rule) bool) {
	lacking := make([]int, len(p.rules)) // how many more of its parts must hold
	var found []int32
	for i := range p.rules {
		switch r := &p.rules[i]; {
		case r.Kind == rules.SequenceKind:
			lacking[i] = len(r.parts)
		case r.Kind == rules.RepeatKind && r.Least > r.Most:
			lacking[i] = 2
		case r.Kind == rules.RepeatKind && r.Least == 0:
		case (r.Kind == rules.LiteralKind || r.Kind == rules.StringsKind) && leaf(r):
		default:
			lacking[i] = 1
		}
		if lacking[i] == 0 {
			found = append(found, int32(i))
		}
	}
	for ; len(found) > 0; found = found[1:] {
		*holds(&p.rules[found[0]]) = true
		for _, user := range p.rules[found[0]].users {
			if lacking[user]--; lacking[user] == 0 {
				found = append(found, user)
			}
		}
	}
}

// checkSpelling refuses a grammar that insists on a byte for which there is no token.
func (p *program) checkSpelling(v *Vocabulary) error {
	for _, id := range p.named {
		if int(id) >= len(v.tokens) {
			return fmt.Errorf("names token %d, but ids must be from 0 to %d", id, len(v.tokens)-1)
		}
	}
	for i := range p.rules {
		for _, character := range p.rules[i].forced() {
			for _, b := range []byte(string(character)) {
				if character < rules.FirstToken && !v.single.has(b) {
					return fmt.Errorf("needs the character %U, which this model's tokens cannot spell: leave it out", character)
				}
			}
		}
	}
	return nil
}

// forced is the characters to which a rule leaves no alternative.
func (r *rule) forced() []rune {
	if r.Kind != rules.StringsKind {
		return r.Text
	}
	var forced []rune
	for _, state := range r.DFA.States {
		if e := state.Edges; len(e) == 1 && e[0].Lo == e[0].Hi && !state.Accepts && (!r.Escaped || e[0].Lo >= ' ') {
			forced = append(forced, e[0].Lo)
		}
	}
	return forced
}
