package schema

import (
	"slices"

	"baton/internal/engine/grammar/document"
	"baton/internal/engine/grammar/rules"
)

// To keep items apart, an array's rules must tell which values it has had. So there is a rule for each set of them.
const (
	maxUniqueValues = 64 // the bits of a set; maxUniqueSets allows fewer
	maxUniqueSets   = 1 << 10
)

const notFew = "cannot be enforced unless the items come from a short enum of strings, numbers, booleans and null: " +
	"list at most 10 (44 with maxItems 2), or leave it out and check the finished output"

// keywordless are the values whose type names them.
var keywordless = [jsonTypes]*document.Value{trueType: {Kind: 't'}, falseType: {Kind: 'f'}, nullType: {Kind: 'n'}}

// uniqueWriter makes the rules for one case of arrays whose items differ.
type uniqueWriter struct {
	*arrayWriter
	values []clause // all that an item can be, each once
	rests  map[uniqueProgress]*rules.Node
}

type uniqueProgress struct {
	progress
	used uint64 // has a bit for each of values
}

// unique is arrayWriter.rest at the start, for items that keyword wants to differ.
func (w *arrayWriter) unique(keyword *document.Value) *rules.Node {
	u := &uniqueWriter{arrayWriter: w, rests: map[uniqueProgress]*rules.Node{}}
	if w.contradictory(arrayType, w.conditions) {
		return rules.Choice()
	}
	if !u.listValues() || countSets(len(u.values), int(w.most)) > maxUniqueSets {
		w.fail(keyword.Errorf("%s", notFew))
		return rules.Choice()
	}
	return u.rest(uniqueProgress{progress: progress{wanted: w.searches.all()}})
}

// countSets is how many sets of at most size there are of that many values, or any number above maxUniqueSets.
func countSets(values, size int) int {
	sets, ofSize := 1, 1
	for k := 1; k <= min(size, values) && sets <= maxUniqueSets; k++ {
		ofSize = ofSize * (values - k + 1) / k
		sets += ofSize
	}
	return sets
}

// listValues says whether the items can have only a few values.
func (u *uniqueWriter) listValues() bool {
	for index := range min(u.prefix+1, u.most) {
		demand := u.itemDemand(u.conditions, index)
		for t := range jsonTypes {
			for _, conditions := range u.cases(t, demand) {
				if !u.contradictory(t, conditions) && !u.addValues(t, conditions, demand) {
					return false
				}
			}
		}
	}
	return true
}

// addValues says whether one case of a demand has a list of values, and there is room for them.
func (u *uniqueWriter) addValues(t jsonType, conditions []condition, demand []clause) bool {
	listed := enumerated(t, conditions)
	for _, v := range listed {
		value := clause{Value: v, constant: true}
		equal := func(known clause) bool { return known.Kind == v.Kind && !u.unmeetable([]clause{known, value}) }
		if !u.unmeetable(append(slices.Clip(demand), value)) && !slices.ContainsFunc(u.values, equal) {
			u.values = append(u.values, value)
		}
		if len(u.values) > maxUniqueValues {
			return false
		}
	}
	return len(listed) > 0
}

// enumerated includes every value of a case, or is empty if no keyword lists them.
func enumerated(t jsonType, conditions []condition) []*document.Value {
	if keywordless[t] != nil {
		return keywordless[t : t+1]
	}
	for _, one := range conditions {
		switch {
		case one.test != among || one.negated:
		case one.keyword.Name == "enum" && one.keyword.IsArray():
			return ofType(t, one.keyword.Items)
		case one.keyword.Name == "const":
			return []*document.Value{one.keyword}
		}
	}
	return nil
}

func (u *uniqueWriter) rest(at uniqueProgress) *rules.Node {
	if node := u.rests[at]; node != nil {
		return node
	}
	node := rules.Choice()
	u.rests[at] = node
	if at.count >= u.least && at.wanted == 0 {
		node.Parts = append(node.Parts, closing("]", at.count))
	}
	if !u.spend(stepCost, nil) || at.count == u.most {
		return node
	}
	items := rules.Choice()
	for more, wanted := range u.searches.ways(at.wanted, func(one *condition) bool { return one.selectsItem(at.count) }) {
		demand := slices.Clip(append(u.itemDemand(u.conditions, at.count), more...))
		for i, value := range u.values {
			if bit := uint64(1) << i; at.used&bit == 0 {
				next := uniqueProgress{progress{count: at.count + 1, wanted: wanted}, at.used | bit}
				items.Parts = append(items.Parts, rules.Sequence(u.value(append(demand, value)), u.rest(next)))
			}
		}
	}
	node.Parts = append(node.Parts, rules.Sequence(separator(at.count), items))
	return node
}
