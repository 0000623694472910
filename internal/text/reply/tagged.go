package reply

import (
	"encoding/json/jsontext"
	"strings"

	"github.com/tidwall/gjson"
)

// taggedCall takes the rest of <function=NAME><parameter=KEY>VALUE</parameter></function>.
func (p *Parser) taggedCall() ([]Call, bool) {
	name, object := p.name(), literal{scanner: &p.scanner, written: []byte("{")}
	if !p.offered(name) || !p.take(">") {
		return nil, false
	}
	properties := gjson.GetBytes(p.options.Tools[name], "properties").Map()
	for separator := ""; p.next("<parameter="); separator = ", " {
		key := p.name()
		value, ok := p.taggedValue()
		if !ok {
			return nil, false
		}
		object.written = append(object.written, separator...)
		object.quote(key)
		object.written = append(object.written, ": "...)
		object.typed(value, properties[key])
	}
	object.written = append(object.written, '}')
	return []Call{{Name: name, Arguments: string(object.written)}}, p.take("</function>") && object.written.IsValid()
}

// taggedValue takes the rest of a parameter after its name. The line breaks that set a value apart are not its own.
func (p *Parser) taggedValue() (string, bool) {
	const end = "</parameter>"
	if !p.take(">") {
		return "", false
	}
	p.take("\n")
	from := p.at
	for ; !p.sees(end); p.at++ {
		if !p.more() || p.text[p.at] >= firstMark || p.sees(hermesCall) {
			return "", false
		}
	}
	value := strings.TrimSuffix(string(p.text[from:p.at]), "\n")
	return value, p.take(end)
}

// typed writes a value that has no quotes to show its type, so its schema has to.
func (l *literal) typed(value string, schema gjson.Result) {
	word := strings.TrimSpace(value)
	if spelled, ok := pythonWords[word]; ok {
		word = spelled
	}
	types := schema.Get("[type,anyOf.#.type,oneOf.#.type]").Raw
	isText := strings.Contains(types, `"string"`) && (word != "null" || !strings.Contains(types, `"null"`))
	if isText || !jsontext.Value(word).IsValid() {
		l.quote(value)
	} else {
		l.written = append(l.written, word...)
	}
}
