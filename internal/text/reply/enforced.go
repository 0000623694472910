package reply

// streamCalls takes a list of calls in the Syntax's Form. It fails only before the first has begun.
func (p *Parser) streamCalls() bool {
	form, marked := p.syntax.Form, p.syntax.marker.Replace
	if form.Trigger == "" && !p.leading() || form.Trigger != "" && !p.sees(form.Trigger) {
		return false
	}
	before := p.calls
	for lead := form.Open; ; lead = form.Between {
		from, name := p.at, ""
		if p.take(marked(lead + form.BeforeName)) {
			name = p.name()
		}
		if !p.offered(name) || !p.take(marked(form.BeforeArguments)) {
			p.at = from
			break
		}
		if !p.streamArguments(name) || !p.closes(marked(form.AfterArguments)) {
			return true
		}
	}
	if p.calls == before {
		return false
	}
	p.closes(marked(form.Close))
	return true
}

// streamArguments begins a call, and gives out its arguments as they come.
func (p *Parser) streamArguments(name string) (complete bool) {
	p.parts, p.calls = append(p.parts, Call{Index: p.calls, Name: name}), p.calls+1
	p.inCall, p.afterCall = true, true
	p.skipSpace()
	complete = p.bracketed(func(b byte) { p.streamed = append(p.streamed, b) })
	p.sendArguments()
	p.inCall = !complete
	return complete
}

func (p *Parser) sendArguments() {
	if len(p.streamed) > 0 {
		p.parts, p.streamed = append(p.parts, Call{Index: p.calls - 1, Arguments: string(p.streamed)}), p.streamed[:0]
	}
}
