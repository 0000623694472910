package schema

import (
	"slices"

	"baton/internal/engine/grammar/automaton"
	"baton/internal/engine/grammar/document"
	"baton/internal/engine/grammar/rules"
)

type typedClause struct {
	jsonType
	clause
}

var unmet = []condition{{test: never}}

// ownConditions are those of a clause, but for its subschemas for the same value. If any is never, it is the only one.
func (c *compiler) ownConditions(t jsonType, demand clause) []condition {
	conditions, known := c.conditions[typedClause{t, demand}]
	if known {
		return conditions
	}
	switch schema := demand.Value; {
	case demand.constant:
		conditions = c.equalToOneOf(t, schema, []*document.Value{schema})
	case schema == nil, schema.IsTrue(), c.onlyReference(schema):
	case schema.IsBool():
		conditions = unmet
	case !schema.IsObject():
		c.fail(schema.Want("a schema: an object, true or false"))
	default:
		conditions = c.readKeywords(t, schema)
	}
	c.conditions[typedClause{t, demand}] = conditions
	return conditions
}

func (c *compiler) readKeywords(t jsonType, schema *document.Value) []condition {
	conditions := c.typeConditions(t, schema.Get("type"))
	if len(conditions) > 0 && conditions[0].test == never {
		return unmet
	}
	for _, keyword := range schema.Items {
		if !c.spend(2, keyword) {
			return unmet
		}
		for _, one := range c.keyword(t, keyword) {
			if one.test == never {
				return unmet
			}
			one.keyword = keyword
			conditions = append(conditions, one)
		}
	}
	return conditions
}

var typeNames = map[string][]jsonType{
	"object": {objectType}, "array": {arrayType}, "string": {stringType}, "number": {numberType}, "integer": {numberType},
	"boolean": {trueType, falseType}, "null": {nullType},
}

func (c *compiler) typeConditions(t jsonType, keyword *document.Value) []condition {
	if keyword == nil {
		return nil
	}
	names := keyword.Items
	if !keyword.IsArray() {
		names = []*document.Value{keyword}
	}
	conditions := unmet
	for _, name := range names {
		switch {
		case !name.IsString() || typeNames[name.Text] == nil:
			c.fail(name.Want("object, array, string, number, integer, boolean or null"))
		case !slices.Contains(typeNames[name.Text], t):
		case name.Text != "integer":
			conditions = nil
		case conditions != nil:
			conditions = []condition{{test: among, keyword: keyword, texts: wholeDecimals(), written: integers()}}
		}
	}
	return conditions
}

const leaveOut = "cannot be enforced while the output is generated: leave it out, and check the finished output"

// keyword is what one keyword demands of one type. What JSON Schema does not define is an annotation.
func (c *compiler) keyword(t jsonType, keyword *document.Value) []condition {
	switch keyword.Name {
	case "const":
		return c.equalToOneOf(t, keyword, []*document.Value{keyword})
	case "enum":
		if !keyword.IsArray() {
			c.fail(keyword.Want("a list"))
		}
		if t == objectType || t == arrayType {
			return nil // these are alternatives, like those of anyOf
		}
		return c.equalToOneOf(t, keyword, keyword.Items)
	case "format":
		return c.format(t, keyword)
	case "$dynamicRef", "$recursiveRef", "extends", "disallow", "divisibleBy":
		return cannotEnforce(leaveOut)
	}
	switch t {
	case objectType:
		return c.objectKeyword(keyword)
	case arrayType:
		return c.arrayKeyword(keyword)
	case stringType:
		return c.stringKeyword(keyword)
	case numberType:
		return c.numberKeyword(keyword)
	}
	return nil
}

func (c *compiler) stringKeyword(keyword *document.Value) []condition {
	if keyword.Name == "pattern" {
		return []condition{{test: among, texts: c.pattern(keyword, c.text(keyword))}}
	}
	return c.sizeKeyword(keyword, "minLength", "maxLength")
}

func (c *compiler) sizeKeyword(keyword *document.Value, least, most string) []condition {
	if keyword.Name != least && keyword.Name != most {
		return nil
	}
	size, err := keyword.Count()
	switch c.fail(err); {
	case keyword.Name == least && size > 0:
		return []condition{{test: atLeast, size: size}}
	case keyword.Name == most && size != rules.Unbounded:
		return []condition{atMost(size)}
	}
	return nil
}

func (c *compiler) arrayKeyword(keyword *document.Value) []condition {
	schema := keyword.Parent
	after := func(prefix *document.Value) []condition {
		rest := condition{test: every, size: rules.Unbounded, inner: clause{Value: keyword}}
		if prefix.IsArray() {
			rest.from = int32(len(prefix.Items))
		}
		return []condition{rest}
	}
	switch name := keyword.Name; {
	case name == "prefixItems" && !keyword.IsArray():
		c.fail(keyword.Want("a list of schemas"))
	case name == "prefixItems", name == "items" && keyword.IsArray():
		return eachItem(keyword, false)
	case name == "items":
		return after(schema.Get("prefixItems"))
	case name == "additionalItems" && schema.Get("items").IsArray():
		return after(schema.Get("items"))
	case name == "contains":
		return []condition{{test: every, negated: true, size: rules.Unbounded, inner: clause{Value: keyword, negated: true}}}
	case name == "uniqueItems" && !keyword.IsBool():
		c.fail(keyword.Want("true or false"))
	case name == "uniqueItems" && keyword.IsTrue():
		return []condition{{test: distinct}}
	case name == "unevaluatedItems" && !keyword.IsTrue(), name == "minContains" && keyword.Text != "1", name == "maxContains":
		return cannotEnforce(leaveOut)
	}
	return c.sizeKeyword(keyword, "minItems", "maxItems")
}

func eachItem(list *document.Value, constant bool) (conditions []condition) {
	for i, item := range list.Items {
		conditions = append(conditions, condition{test: every, from: int32(i), size: int32(i + 1), inner: clause{Value: item, constant: constant}})
	}
	return conditions
}

func (c *compiler) objectKeyword(keyword *document.Value) (conditions []condition) {
	switch keyword.Name {
	case "properties":
		for _, property := range c.members(keyword) {
			conditions = append(conditions, condition{test: every, name: property.Name, listed: true, inner: clause{Value: property}})
		}
		return conditions
	case "patternProperties":
		for _, property := range c.members(keyword) {
			conditions = append(conditions, condition{test: every, texts: c.pattern(property, property.Name), inner: clause{Value: property}})
		}
		return conditions
	case "additionalProperties":
		if keyword.IsTrue() {
			return nil
		}
		return []condition{{test: every, texts: c.additionalNames(keyword.Parent), inner: clause{Value: keyword}}}
	case "required":
		return c.requiredNames(keyword)
	case "propertyNames":
		return []condition{{test: every, texts: c.wrongNames(keyword), inner: forbidden}}
	case "unevaluatedProperties":
		if !keyword.IsTrue() {
			return cannotEnforce("cannot be enforced: use additionalProperties")
		}
	}
	return c.sizeKeyword(keyword, "minProperties", "maxProperties")
}

func (c *compiler) requiredNames(list *document.Value) (conditions []condition) {
	if !list.IsArray() {
		c.fail(list.Want("a list of names"))
	}
	for _, name := range list.Items {
		conditions = append(conditions, required(c.text(name)))
	}
	return conditions
}

func (c *compiler) additionalNames(schema *document.Value) *automaton.DFA {
	names := c.otherThan(namesOf(c.members(schema.Get("properties"))))
	for _, property := range c.members(schema.Get("patternProperties")) {
		names = automaton.Subtract(c.budget, names, c.pattern(property, property.Name))
	}
	return names
}

func (c *compiler) otherThan(names []string) *automaton.DFA {
	return automaton.Subtract(c.budget, automaton.Anything, automaton.Words(c.budget, names))
}

func namesOf(members []*document.Value) (names []string) {
	for _, member := range members {
		names = append(names, member.Name)
	}
	return names
}

// wrongNames is the strings that a schema does not admit.
func (c *compiler) wrongNames(schema *document.Value) *automaton.DFA {
	right := &automaton.DFA{}
	for _, conditions := range c.cases(stringType, []clause{{Value: schema}}) {
		if c.enforceable(stringType, conditions) {
			least, most := sizes(conditions)
			right = automaton.Union(c.budget, right, c.texts(automaton.Sized(c.budget, least, most), conditions))
		}
	}
	return automaton.Subtract(c.budget, automaton.Anything, right)
}

// members are those of an object, which may be absent.
func (c *compiler) members(object *document.Value) []*document.Value {
	if !object.IsObject() {
		if object != nil {
			c.fail(object.Want("an object"))
		}
		return nil
	}
	c.spend(8*len(object.Items), object)
	return object.Items
}

func (c *compiler) text(v *document.Value) string {
	if !v.IsString() {
		c.fail(v.Want("a string"))
	}
	return v.Text
}
