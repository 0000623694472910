package reply

import (
	"slices"
	"strings"
)

// header is what a harmony message says of itself.
type header struct {
	channel, recipient string
	whole              bool // it ended with its marker
}

// readMessages takes harmony's messages. Those on the analysis channel are reasoning, those to a function
// that was offered are calls, and all else is content, however its header is broken.
func (p *Parser) readMessages() {
	switch p.options.Opening {
	case InReasoning:
		p.readBody(header{channel: "analysis"})
	case InContent:
		p.readBody(header{})
	case Fresh:
	}
	for !p.done && p.more() {
		if h := p.readHeader(); !p.readCall(h) {
			p.readBody(h)
		}
	}
}

// readHeader takes the parts of a header in any order, up to the first text that is none.
func (p *Parser) readHeader() (h header) {
	for marked := false; ; marked = true {
		from := p.at
		switch {
		case p.next(Message):
			h.whole = true
			return h
		case p.take(Start):
		case p.take(Channel):
			p.skipSpace()
			h.channel = p.name()
		case p.take(Constrain):
			p.skipSpace()
			p.name()
		case p.take("to="):
			h.recipient = p.name()
		case !p.headerWord(marked):
			if p.at = from; marked {
				p.skipSpace()
			}
			return h
		}
	}
}

// headerWord takes a role or a content type: a word that more of the header follows.
func (p *Parser) headerWord(marked bool) bool {
	word := p.name()
	if p.skipSpace(); !p.more() {
		return word != "" && p.cut && (marked || word == "to")
	}
	return word != "" && slices.ContainsFunc([]string{Message, Channel, Constrain, "to="}, p.sees)
}

// readCall takes the body of a message if that is a call.
func (p *Parser) readCall(h header) bool {
	name := strings.TrimPrefix(h.recipient, "functions.")
	if !h.whole || !p.offered(name) {
		return false
	}
	if p.options.Enforced {
		p.streamArguments(name)
		return true
	}
	from, arguments, ok := p.at, noArguments, true
	if p.skipSpace(); !p.messageEnds() || p.cut && !p.more() {
		arguments, ok = p.arguments()
	}
	if p.skipSpace(); !ok || !p.messageEnds() {
		p.at = from
		return false
	}
	p.give(Call{Name: name, Arguments: arguments})
	return true
}

// readBody puts a line break between the messages of one kind.
func (p *Parser) readBody(h header) {
	to := &p.content
	if p.thinking = h.channel == "analysis" && p.syntax.Reasoning != None; p.thinking {
		to = &p.reasoning
	}
	if to.begun && !p.messageEnds() {
		to.untaken = append(to.untaken, '\n')
	}
	for !p.messageEnds() {
		p.at++
		p.copy(to, p.at-1)
	}
	p.thinking = false
	_ = p.take(End) || p.take(EndCall) || p.take(Return)
}

// messageEnds also sees the next message begin, if the model has left out the end of this one.
func (p *Parser) messageEnds() bool {
	return !p.more() || p.text[p.at] >= firstMark && !p.sees(Message) && !p.sees(Constrain)
}
