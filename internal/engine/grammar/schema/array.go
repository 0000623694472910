package schema

import (
	"baton/internal/engine/grammar/rules"
)

// stepCost is the steps of a Budget that the rules for one more item or member take to make.
const stepCost = 48

// arrayWriter makes the rules for one case of arrays.
type arrayWriter struct {
	*compiler
	conditions  []condition
	searches    searches
	least, most int32
	prefix      int32 // from this item on, all are alike
	rests       map[progress]*rules.Node
}

func (c *compiler) array(conditions []condition) *rules.Node {
	w := &arrayWriter{compiler: c, conditions: conditions, searches: c.newSearches(conditions, arrayType),
		prefix: max(prefixLength(conditions), 1), rests: map[progress]*rules.Node{}}
	w.least, w.most = sizes(conditions)
	for _, one := range conditions {
		if one.test == distinct && w.most > 1 {
			return rules.Sequence(rules.Literal("["), gap, w.unique(one.keyword))
		}
	}
	return rules.Sequence(rules.Literal("["), gap, w.rest(progress{wanted: w.searches.all()}))
}

// prefixLength is the number of leading items that some condition tells from the others.
func prefixLength(conditions []condition) (length int32) {
	for _, one := range conditions {
		if one.test == every {
			if length = max(length, one.from); one.size != rules.Unbounded {
				length = max(length, one.size)
			}
		}
	}
	return length
}

func (c *compiler) itemDemand(conditions []condition, index int32) (demand []clause) {
	c.spend(len(conditions)/2, nil)
	for i := range conditions {
		if one := &conditions[i]; one.test == every && !one.negated && one.selectsItem(index) {
			demand = append(demand, one.inner)
		}
	}
	return demand
}

// rest is the rule for the rest of the array, with its bracket.
func (w *arrayWriter) rest(at progress) *rules.Node {
	if node := w.rests[at]; node != nil {
		return node
	}
	node := rules.Choice()
	w.rests[at] = node
	if !w.spend(stepCost, nil) || at.count > w.most {
		return node
	}
	if at.count >= w.prefix && at.wanted == 0 {
		most := w.most
		if most != rules.Unbounded {
			most -= at.count
		}
		item := rules.Sequence(comma, w.value(w.itemDemand(w.conditions, at.count)))
		node.Parts = append(node.Parts, rules.Sequence(rules.Repeat(item, max(w.least-at.count, 0), most), closing("]", at.count)))
		return node
	}
	if at.count >= w.least && at.wanted == 0 {
		node.Parts = append(node.Parts, closing("]", at.count))
	}
	next := at.count + 1
	if w.most == rules.Unbounded {
		next = min(next, max(w.prefix, w.least))
	}
	for more, wanted := range w.searches.ways(at.wanted, func(one *condition) bool { return one.selectsItem(at.count) }) {
		item := w.value(append(w.itemDemand(w.conditions, at.count), more...))
		node.Parts = append(node.Parts, rules.Sequence(separator(at.count), item, w.rest(progress{count: next, wanted: wanted})))
	}
	return node
}
