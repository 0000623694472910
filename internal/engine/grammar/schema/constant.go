package schema

import (
	"encoding/json/jsontext"
	"slices"

	"baton/internal/engine/grammar/automaton"
	"baton/internal/engine/grammar/document"
)

var kinds = [jsonTypes]jsontext.Kind{objectType: '{', arrayType: '[', stringType: '"', numberType: '0', trueType: 't', falseType: 'f', nullType: 'n'}

func ofType(t jsonType, values []*document.Value) []*document.Value {
	return slices.DeleteFunc(slices.Clone(values), func(v *document.Value) bool { return v.Kind != kinds[t] })
}

// constants has a filter for each of an enum's objects or arrays.
func (c *compiler) constants(t jsonType, enum *document.Value) (filters []filter) {
	c.spend(len(enum.Items), enum)
	for _, v := range ofType(t, enum.Items) {
		filters = append(filters, c.meets(t, clause{Value: v, constant: true}))
	}
	return filters
}

// equalToOneOf is the conditions for being one of values. Of objects and arrays there may be only one.
func (c *compiler) equalToOneOf(t jsonType, keyword *document.Value, values []*document.Value) []condition {
	if values = ofType(t, values); len(values) == 0 {
		return unmet
	}
	switch first := values[0]; t {
	case stringType:
		var words []string
		for _, v := range values {
			words = append(words, v.Text)
		}
		return []condition{{test: among, keyword: keyword, texts: automaton.Words(c.budget, words)}}
	case numberType:
		return []condition{c.amongNumbers(keyword, values)}
	case arrayType:
		size := int32(len(first.Items))
		return append(eachItem(first, true), condition{test: atLeast, size: size}, atMost(size))
	case objectType:
		conditions := []condition{{test: every, texts: c.otherThan(namesOf(first.Items)), inner: forbidden}}
		for _, member := range first.Items {
			conditions = append(conditions, required(member.Name),
				condition{test: every, name: member.Name, listed: true, inner: clause{Value: member, constant: true}})
		}
		return conditions
	}
	return nil
}
