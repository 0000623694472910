package schema

import (
	"encoding/json/jsontext"
	"slices"

	"baton/internal/engine/grammar/automaton"
	"baton/internal/engine/grammar/rules"
)

// member is one known name, or a set of other names that all conditions treat alike.
type member struct {
	key      *rules.Node // with its quotes
	demand   []clause
	required bool
	selected func(*condition) bool
}

// objectWriter makes the rules for one case of objects. The known names come first and in order, and then any others.
type objectWriter struct {
	*compiler
	known, others []member
	searches      searches
	least, most   int32
	rests, nexts  map[progress]*rules.Node
}

func (c *compiler) object(conditions []condition) *rules.Node {
	w := &objectWriter{compiler: c, searches: c.newSearches(conditions, objectType), rests: map[progress]*rules.Node{}, nexts: map[progress]*rules.Node{}}
	names := knownNames(conditions)
	w.known, w.others = c.knownMembers(conditions, names), c.otherMembers(conditions, names)
	w.least, w.most = sizes(conditions)
	w.simplifySizes(conditions)
	return rules.Sequence(rules.Literal("{"), gap, w.rest(progress{wanted: w.searches.all()}))
}

// knownNames is those of properties, and after them those that are only required or forbidden.
func knownNames(conditions []condition) (names []string) {
	seen := map[string]bool{}
	for _, listed := range []bool{true, false} {
		for _, one := range conditions {
			if one.test == every && one.texts == nil && one.listed == listed && !seen[one.name] {
				names, seen[one.name] = append(names, one.name), true
			}
		}
	}
	return names
}

func (c *compiler) memberDemand(conditions []condition, name string) (demand []clause) {
	c.spend(len(conditions)/4+len(name), nil)
	for i := range conditions {
		if one := &conditions[i]; one.test == every && (!one.negated || one.requires()) && one.selectsName(name) {
			demand = append(demand, one.demands())
		}
	}
	return demand
}

func (c *compiler) knownMembers(conditions []condition, names []string) (members []member) {
	needed := map[string]bool{}
	for _, one := range conditions {
		needed[one.name] = needed[one.name] || one.requires()
	}
	for _, name := range names {
		if c.err != nil {
			break
		}
		key, _ := jsontext.AppendQuote(nil, name) // it was read from JSON
		members = append(members, member{
			key: rules.Literal(string(key)), demand: c.memberDemand(conditions, name), required: needed[name],
			selected: func(one *condition) bool { return one.selectsName(name) },
		})
	}
	return members
}

// region is a set of names, and the sets of those conditions that select it.
type region struct {
	names     *automaton.DFA
	demand    []clause
	selectors []*automaton.DFA
}

// otherMembers divides the names that are not known by the conditions that select them.
func (c *compiler) otherMembers(conditions []condition, known []string) (members []member) {
	regions := []region{{names: c.otherThan(known)}}
	for _, one := range conditions {
		if one.test == every && one.texts != nil && c.spend(stepCost*len(regions), one.keyword) {
			regions = c.divide(regions, &one)
		}
	}
	for _, r := range regions {
		members = append(members, member{
			key: quoted(r.names, 0, rules.Unbounded), demand: r.demand,
			selected: func(one *condition) bool { return slices.Contains(r.selectors, one.texts) },
		})
	}
	return members
}

func (c *compiler) divide(regions []region, by *condition) (divided []region) {
	for _, r := range regions {
		if outside := automaton.Subtract(c.budget, r.names, by.texts); !outside.Empty() {
			divided = append(divided, region{outside, r.demand, r.selectors})
		}
		if !by.negated {
			r.demand = append(slices.Clip(r.demand), by.inner)
		}
		if c.unmeetable(r.demand) {
			continue
		}
		if inside := automaton.Intersect(c.budget, r.names, by.texts); !inside.Empty() {
			divided = append(divided, region{inside, r.demand, append(slices.Clip(r.selectors), by.texts)})
		}
	}
	return divided
}

// simplifySizes drops the limits that hold anyway. A grammar cannot keep other names
// from repeating, so it refuses a least number of members that two of them could make up.
func (w *objectWriter) simplifySizes(conditions []condition) {
	var needed int32
	for _, m := range w.known {
		if m.required {
			needed++
		}
	}
	if len(w.others) == 0 && int(w.most) >= len(w.known) {
		w.most = rules.Unbounded
	}
	switch {
	case w.least <= needed:
		w.least = 0
	case w.least > needed+1 && w.least <= w.most && len(w.others) > 0:
		one := conditions[slices.IndexFunc(conditions, func(one condition) bool { return one.test == atLeast && !one.negated && one.size == w.least })]
		w.fail(one.keyword.Errorf("cannot be enforced, since names that the schema does not list could repeat: list them in required, or set additionalProperties to false"))
	}
}

// rest is the rule for the rest of the object, with its brace.
func (w *objectWriter) rest(at progress) *rules.Node {
	if node := w.rests[at]; node != nil {
		return node
	}
	node := rules.Choice()
	w.rests[at] = node
	if !w.spend(stepCost+(len(w.known)-at.next)/16, nil) || at.count > w.most {
		return node
	}
	if at.count >= w.least && at.wanted == 0 && !slices.ContainsFunc(w.known[at.next:], func(m member) bool { return m.required }) {
		node.Parts = append(node.Parts, closing("}", at.count))
	}
	node.Parts = append(node.Parts, rules.Sequence(separator(at.count), w.nextMember(at)))
	return node
}

// nextMember is the rule for one more member and all that follows it.
func (w *objectWriter) nextMember(at progress) *rules.Node {
	if node := w.nexts[at]; node != nil {
		return node
	}
	node := rules.Choice()
	w.nexts[at] = node
	candidates, after := w.others, progress{next: at.next, count: at.count + 1}
	if w.most == rules.Unbounded {
		after.count = min(after.count, max(w.least, 1))
	}
	if at.next < len(w.known) {
		candidates, after.next = w.known[at.next:at.next+1], at.next+1
		if !candidates[0].required && w.spend(stepCost, nil) {
			node.Parts = append(node.Parts, w.nextMember(progress{after.next, at.count, at.wanted}))
		}
	}
	for _, m := range candidates {
		for more, wanted := range w.searches.ways(at.wanted, m.selected) {
			after.wanted = wanted
			node.Parts = append(node.Parts, rules.Sequence(m.key, colon, w.value(slices.Concat(m.demand, more)), w.rest(after)))
		}
	}
	return node
}
