package reply

import (
	"encoding/json/jsontext"
	"strconv"
	"strings"
	"unicode/utf8"
)

// maxDepth keeps arguments within what a request may send back.
const maxDepth = 100

var pythonWords = map[string]string{"True": "true", "False": "false", "None": "null"}

// pythonCalls takes a list such as [pay(amount=2, memo='rent')].
func (p *Parser) pythonCalls() (calls []Call, ok bool) {
	ok = p.next("[") && p.list("]", func() bool {
		call, ok := p.pythonCall()
		calls = append(calls, call)
		return ok
	})
	return calls, ok && len(calls) > 0
}

// printedCall takes one call, perhaps inside print().
func (p *Parser) printedCall() ([]Call, bool) {
	printed := !p.offered("print") && p.next("print(")
	call, ok := p.pythonCall()
	return []Call{call}, ok && (!printed || p.next(")"))
}

func (p *Parser) pythonCall() (Call, bool) {
	p.skipSpace()
	name, object := p.name(), literal{scanner: &p.scanner}
	ok := p.offered(name) && p.take("(") && object.items(")", "{}", func() bool {
		key := p.name()
		object.quote(key)
		object.written = append(object.written, ": "...)
		return key != "" && p.next("=") && object.value()
	})
	return Call{Name: name, Arguments: string(object.written)}, ok && object.written.IsValid()
}

// literal turns a Python literal into JSON, which the caller checks.
type literal struct {
	*scanner
	written jsontext.Value
	depth   int
}

func (l *literal) value() bool {
	switch {
	case l.next("["):
		return l.items("]", "[]", l.value)
	case l.take("("):
		return l.items(")", "[]", l.value)
	case l.take("{"):
		return l.items("}", "{}", l.member)
	}
	for _, quote := range []string{`"""`, `'''`, `"`, `'`} {
		if l.take(quote) {
			return l.quoted(quote)
		}
	}
	word := l.run(func(b byte) bool { return isAlphanumeric(b) || b == '.' || b == '-' || b == '+' })
	if spelled, ok := pythonWords[word]; ok {
		word = spelled
	}
	l.written = append(l.written, word...)
	return word != ""
}

func (l *literal) member() bool {
	if !l.value() || !l.next(":") {
		return false
	}
	l.written = append(l.written, ": "...)
	return l.value()
}

// items takes a list up to end, and writes it between two brackets.
func (l *literal) items(end, brackets string, item func() bool) bool {
	l.written, l.depth = append(l.written, brackets[0]), l.depth+1
	separator := ""
	ok := l.depth <= maxDepth && l.list(end, func() bool {
		l.written, separator = append(l.written, separator...), ", "
		return item()
	})
	l.written, l.depth = append(l.written, brackets[1]), l.depth-1
	return ok
}

// quoted takes the rest of a string.
func (l *literal) quoted(quote string) bool {
	from := l.at
	for !l.sees(quote) {
		if l.take(`\`); !l.more() || l.text[l.at] >= firstMark {
			return false
		}
		l.at++
	}
	l.quote(unescape(string(l.text[from:l.at])))
	return l.take(quote)
}

func (l *literal) quote(text string) {
	l.written, _ = jsontext.AppendQuote(l.written, text) // it mends what is not UTF-8
}

// unescape keeps the backslash of an escape that it does not know, as Python does.
func unescape(text string) string {
	var plain []byte
	for {
		before, after, found := strings.Cut(text, `\`)
		if plain = append(plain, before...); !found {
			return string(plain)
		}
		var r rune
		var err error
		if r, _, text, err = strconv.UnquoteChar(text[len(before):], after[0]); err != nil {
			r, text = '\\', after
		}
		plain = utf8.AppendRune(plain, r)
	}
}
