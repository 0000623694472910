package schema

import (
	"slices"

	"baton/internal/engine/grammar/document"
)

// maxDepth is how many schemas may lead to each other before any part of the value is read.
const maxDepth = 256

// conditionCost is the steps of a Budget that it takes to copy a condition.
const conditionCost = 2

// filter narrows one case to the values that pass a test, or if negated that fail it. The result is any number of cases.
type filter func(from []condition, negated bool) [][]condition

// cases lists the ways in which a value of one type can meet a demand.
func (c *compiler) cases(t jsonType, demand []clause) [][]condition {
	var filters []filter
	for _, one := range demand {
		filters = append(filters, c.meets(t, one))
	}
	return c.all(t, filters...)(nil, false)
}

func not(f filter) filter {
	return func(from []condition, negated bool) [][]condition { return f(from, !negated) }
}

func (c *compiler) all(t jsonType, filters ...filter) filter {
	return func(from []condition, negated bool) (cases [][]condition) {
		if negated {
			for _, f := range filters {
				cases = append(cases, f(from, true)...)
			}
			return c.prune(t, from, cases)
		}
		cases = [][]condition{from}
		for _, f := range filters {
			var narrowed [][]condition
			for _, one := range cases {
				if c.spend(4, nil) {
					narrowed = append(narrowed, f(one, false)...)
				}
			}
			cases = narrowed
		}
		return cases
	}
}

// prune drops the alternatives that are empty, or all of them for one that adds no condition.
func (c *compiler) prune(t jsonType, from []condition, cases [][]condition) [][]condition {
	if len(cases) < 2 {
		return cases
	}
	if slices.ContainsFunc(cases, func(one []condition) bool { return len(one) == len(from) }) {
		return [][]condition{from}
	}
	return slices.DeleteFunc(cases, func(one []condition) bool { return c.contradictory(t, one) })
}

func (c *compiler) any(t jsonType, filters ...filter) filter {
	opposites := make([]filter, len(filters))
	for i, f := range filters {
		opposites[i] = not(f)
	}
	return not(c.all(t, opposites...))
}

// holds is the filter of all these conditions.
func (c *compiler) holds(t jsonType, conditions ...condition) filter {
	return func(from []condition, negated bool) (cases [][]condition) {
		switch impossible := slices.ContainsFunc(conditions, func(one condition) bool { return one.test == never }); {
		case impossible && negated, len(conditions) == 0 && !negated:
			return [][]condition{from}
		case impossible || !c.spend(conditionCost*(len(from)+len(conditions)), nil):
			return nil
		case !negated:
			return [][]condition{slices.Concat(from, conditions)}
		}
		for _, one := range conditions {
			if c.spend(conditionCost*len(from), one.keyword) {
				cases = append(cases, append(slices.Clip(from), one.opposite()))
			}
		}
		return c.prune(t, from, cases)
	}
}

// meets is the filter of a clause.
func (c *compiler) meets(t jsonType, demand clause) filter {
	return func(from []condition, negated bool) [][]condition {
		negated = negated != demand.negated
		c.depth++
		defer func() { c.depth-- }()
		if c.depth > maxDepth && demand.Value != nil {
			c.fail(demand.Errorf("refers to itself before any part of the value is read: put the reference inside properties or items"))
		}
		if !c.spend(16, demand.Value) {
			return nil
		}
		own := c.ownConditions(t, clause{Value: demand.Value, constant: demand.constant})
		f := c.holds(t, own...)
		if demand.IsObject() && !demand.constant && (len(own) == 0 || own[0].test != never) {
			f = c.withSubschemas(t, demand.Value, f)
		}
		// Most branches of a oneOf exclude each other anyway, and then their opposites need not be multiplied out.
		if negated && len(from) > 0 && !c.anyMeetable(t, f(from, false)) {
			return [][]condition{from}
		}
		return f(from, negated)
	}
}

// withSubschemas adds to own the keywords whose schemas apply to the same value. Members
// keep the order in which they are written, and the keywords that branch come last.
func (c *compiler) withSubschemas(t jsonType, schema *document.Value, own filter) filter {
	if c.onlyReference(schema) {
		return c.meets(t, c.resolve(schema.Get("$ref")))
	}
	var before, after, branches []filter
	plain := &before
	c.spend(len(schema.Items), schema)
	for _, keyword := range schema.Items {
		switch keyword.Name {
		case "properties":
			plain = &after
		case "$ref":
			*plain = append(*plain, c.meets(t, c.resolve(keyword)))
		case "allOf":
			*plain = append(*plain, c.each(t, keyword)...)
		case "anyOf":
			branches = append(branches, c.any(t, c.each(t, keyword)...))
		case "enum":
			if t == objectType || t == arrayType {
				branches = append(branches, c.any(t, c.constants(t, keyword)...))
			}
		case "oneOf":
			branches = append(branches, c.exactlyOne(t, c.each(t, keyword)))
		case "not":
			branches = append(branches, not(c.meets(t, clause{Value: keyword})))
		case "if":
			branches = append(branches, c.either(t, c.meets(t, clause{Value: keyword}),
				c.meets(t, clause{Value: schema.Get("then")}), c.meets(t, clause{Value: schema.Get("else")})))
		case "dependencies", "dependentRequired", "dependentSchemas":
			branches = append(branches, c.dependencies(t, keyword)...)
		}
	}
	return c.all(t, slices.Concat(before, []filter{own}, after, branches)...)
}

func (c *compiler) each(t jsonType, list *document.Value) (filters []filter) {
	if !list.IsArray() || len(list.Items) == 0 {
		c.fail(list.Want("a list of one or more schemas"))
	}
	c.spend(4*len(list.Items), list)
	for _, schema := range list.Items {
		filters = append(filters, c.meets(t, clause{Value: schema}))
	}
	return filters
}

func (c *compiler) exactlyOne(t jsonType, filters []filter) filter {
	options := make([]filter, len(filters))
	for i, chosen := range filters {
		options[i] = func(from []condition, negated bool) [][]condition {
			if !negated && len(chosen(from, false)) == 0 || !c.spend(2*len(filters), nil) {
				return nil
			}
			return c.all(t, chosen, not(c.any(t, slices.Concat(filters[:i], filters[i+1:])...)))(from, negated)
		}
	}
	return c.any(t, options...)
}

func (c *compiler) either(t jsonType, test, then, otherwise filter) filter {
	return c.any(t, c.all(t, test, then), c.all(t, not(test), otherwise))
}

func (c *compiler) dependencies(t jsonType, keyword *document.Value) (filters []filter) {
	if t != objectType {
		return nil
	}
	for _, dependency := range c.members(keyword) {
		then := c.meets(t, clause{Value: dependency})
		if dependency.IsArray() {
			then = c.holds(t, c.requiredNames(dependency)...)
		}
		filters = append(filters, c.either(t, c.holds(t, required(dependency.Name)), then, c.holds(t)))
	}
	return filters
}
