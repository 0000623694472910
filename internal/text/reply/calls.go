package reply

import (
	"encoding/json/jsontext"
	"strings"
)

const noArguments = "{}"

// hermesCalls takes JSON, or Qwen3-Coder's tags, between <tool_call> and </tool_call>.
func (p *Parser) hermesCalls() (calls []Call, ok bool) {
	if !p.take(hermesCall) {
		return nil, false
	}
	if p.next(coderFunction) {
		calls, ok = p.taggedCall()
	} else {
		calls, ok = p.jsonCalls()
	}
	return calls, ok && p.ends(hermesCallEnd)
}

// llamaCalls takes JSON or a Python list, at the start of the answer or after a marker.
func (p *Parser) llamaCalls() ([]Call, bool) {
	if p.afterCall && (p.take(";") || p.take(",") || p.take(pythonEnd)) {
		return nil, true
	}
	if !p.take(pythonTag) && !p.take(pythonStart) && !p.leading() {
		return nil, false
	}
	p.next(pythonEnd) // Llama 4's template writes both markers before the calls
	return p.bareCalls()
}

// gemmaCalls takes the same, or either in a fence of Markdown: Gemma 3 has no tokens for calls.
func (p *Parser) gemmaCalls() (calls []Call, ok bool) {
	if !p.take(fence) {
		return p.llamaCalls()
	}
	if language := p.name(); language != "tool_code" && language != "tool_call" && language != "json" {
		return nil, false
	}
	for !p.ends(fence) {
		more, ok := p.bareCalls()
		if !ok {
			more, ok = p.printedCall()
		}
		if !ok {
			return nil, false
		}
		calls = append(calls, more...)
	}
	return calls, len(calls) > 0
}

// bareCalls takes calls in JSON, or a Python list of them. If it fails, it stays where it was.
func (p *Parser) bareCalls() ([]Call, bool) {
	from := p.at
	for _, read := range []func() ([]Call, bool){p.jsonCalls, p.pythonCalls} {
		if calls, ok := read(); ok {
			return calls, true
		}
		p.at = from
	}
	return nil, false
}

// mistralCalls takes a list of calls in JSON, or one name and its arguments.
func (p *Parser) mistralCalls() ([]Call, bool) {
	if !p.take(mistralCalls) {
		return nil, false
	}
	p.skipSpace()
	name := p.name()
	if name == "" {
		return p.jsonCalls()
	}
	if p.take(mistralID) {
		p.name()
	}
	p.take(mistralArguments)
	arguments, ok := p.arguments()
	return []Call{{Name: name, Arguments: arguments}}, ok && p.offered(name)
}

// deepSeekCalls takes one call as V3 and R1 write it, or as V3.1 does.
func (p *Parser) deepSeekCalls() ([]Call, bool) {
	if p.afterCall && p.more() && p.closes(deepSeekCallsEnd) {
		return nil, true
	}
	if p.take(deepSeekCalls) {
		p.skipSpace()
	}
	if !p.take(deepSeekCall) {
		return nil, false
	}
	call, ok := Call{Name: p.name(), Arguments: noArguments}, p.take(deepSeekSeparator)
	if name := p.name(); name != "" { // what came first was the type
		call.Name = name
	}
	if !ok || !p.offered(call.Name) {
		return nil, false
	}
	fenced := p.next(fence + "json")
	if p.skipSpace(); !p.sees(fence) && !p.sees(deepSeekCallEnd) {
		call.Arguments, ok = p.arguments()
	}
	return []Call{call}, ok && (!fenced || p.ends(fence)) && p.ends(deepSeekCallEnd)
}

// ends takes the marker that closes a call, after white space.
func (p *Parser) ends(marker string) bool {
	p.skipSpace()
	return p.closes(marker)
}

// jsonCalls takes one call, or a list of at least one.
func (p *Parser) jsonCalls() (calls []Call, ok bool) {
	one := func() bool {
		call, ok := p.jsonCall()
		calls = append(calls, call)
		return ok
	}
	if p.next("[") {
		ok = p.list("]", one)
	} else {
		ok = one()
	}
	return calls, ok && len(calls) > 0
}

// jsonCall fails at the first member that no call has, so that an answer in JSON is not withheld for long.
func (p *Parser) jsonCall() (call Call, ok bool) {
	call.Arguments = noArguments
	ok = p.next("{") && p.list("}", func() bool {
		key, ok := p.jsonString()
		if !ok || !p.next(":") {
			return false
		}
		switch key {
		case "name":
			call.Name, _ = p.jsonString()
			return p.offered(call.Name)
		case "arguments", "parameters":
			call.Arguments, ok = p.arguments()
		case "id", "type":
			_, ok = p.jsonString()
		default:
			ok = false
		}
		return ok
	})
	return call, ok && call.Name != ""
}

// arguments takes an object, a string that holds one, or null.
func (p *Parser) arguments() (object string, ok bool) {
	if p.next("null") {
		return noArguments, true
	}
	value := p.json()
	if value.Kind() == '"' {
		value, _ = jsontext.AppendUnquote(nil, value) // it is valid
		if len(value) == 0 {
			return noArguments, true
		}
	}
	return strings.TrimSpace(string(value)), value.Kind() == '{' && value.IsValid()
}
