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
	index := p.calls
	p.parts, p.calls = append(p.parts, Call{Index: index, Name: name}), p.calls+1
	p.inCall, p.afterCall = true, true
	p.skipSpace()
	// What has come is given out whenever the scanner has to wait for more.
	var unsent []byte
	send := func() {
		if len(unsent) > 0 {
			p.parts, unsent = Delta{Calls: []Call{{Index: index, Arguments: string(unsent)}}}.Add(p.parts), unsent[:0]
		}
	}
	complete = p.bracketed(func(b byte) {
		if unsent = append(unsent, b); p.at+1 == len(p.text) {
			send()
		}
	})
	send()
	p.inCall = !complete
	return complete
}
