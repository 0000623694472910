package reply

import (
	"encoding/json/jsontext"
	"iter"
	"strings"
)

// Tools has the JSON Schema, or nil, of each function that may be called. A call of another is content.
type Tools map[string]jsontext.Value

// Options is what a request and its prompt say about the reply.
type Options struct {
	Opening Opening
	// MidText says that the prompt ends with words of the part that Opening names, so white space next is no padding.
	MidText bool
	Tools   Tools
	// Enforced says that a grammar holds calls to the Syntax's Form. Their arguments are then given out
	// as they come. Otherwise a call is withheld until it is whole, since it may yet turn out to be content.
	Enforced bool
	// SingleCall ends the reply after its first call.
	SingleCall bool
	// SpellMarks keeps the special tokens of a malformed call in the content. Harmony's are never kept.
	SpellMarks bool
}

// Delta is what a piece of text adds to the reply.
type Delta struct {
	Reasoning, Content string
	Calls              []Call // parts, which Join joins
}

// Join makes one of the parts that each call has.
func Join(parts []Call) (calls []Call) {
	for len(parts) > 0 {
		call := parts[0]
		var arguments strings.Builder
		for ; len(parts) > 0 && parts[0].Index == call.Index; parts = parts[1:] {
			arguments.WriteString(parts[0].Arguments)
		}
		call.Arguments = arguments.String()
		calls = append(calls, call)
	}
	return calls
}

// Parser splits the text of one choice. It must be closed, and is not safe for concurrent use.
type Parser struct {
	scanner
	syntax  *Syntax
	options Options
	resume  func() (struct{}, bool)
	stop    func()

	reasoning, content output
	parts              []Call // not yet given out
	streamed           []byte // arguments that are not yet among them

	cut       bool // by the token limit
	thinking  bool
	calls     int
	inCall    bool // the last call has begun, but not ended
	afterCall bool // nothing but white space has followed the last call
	done      bool
}

// output is reasoning or content.
type output struct {
	untaken []byte
	begun   bool
}

func (o *output) take() string {
	text := string(o.untaken)
	o.untaken = o.untaken[:0]
	return text
}

// NewParser starts a reply.
func (s *Syntax) NewParser(options Options) *Parser {
	p := &Parser{syntax: s, options: options, thinking: options.Opening == InReasoning && s.Reasoning != None}
	p.markers = s.markers
	p.resume, p.stop = iter.Pull(func(yield func(struct{}) bool) {
		p.wait = func() bool { return yield(struct{}{}) }
		if s.Harmony() {
			p.readMessages()
		} else {
			p.readReasoning()
			p.readContent()
		}
	})
	return p
}

// Push takes more text, in which special tokens are the Syntax's Marks.
func (p *Parser) Push(text string) Delta {
	p.text = append(p.text, text...)
	p.resume()
	p.sendArguments()
	d := Delta{p.reasoning.take(), p.content.take(), p.parts}
	p.parts = nil
	return d
}

// End gives out all that was withheld. cut says that the token limit ended the text.
func (p *Parser) End(cut bool) Delta {
	p.ended, p.cut = true, cut
	return p.Push("")
}

// Close frees the parser, ended or not.
func (p *Parser) Close() { p.stop() }

// Thinking says whether the text so far ends within reasoning.
func (p *Parser) Thinking() bool { return p.thinking }

// Done says whether the reply has its single call, and wants no more text.
func (p *Parser) Done() bool { return p.done }

// Called says whether the reply has calls, and all are whole.
func (p *Parser) Called() bool { return p.calls > 0 && !p.inCall }

// copy gives out the text from a place up to the parser's.
func (p *Parser) copy(to *output, from int) {
	for _, b := range p.text[from:p.at] {
		if b < firstMark {
			to.untaken, to.begun = append(to.untaken, b), true
		} else if p.options.SpellMarks && !p.syntax.Harmony() {
			to.untaken, to.begun = append(to.untaken, p.syntax.spellings[b-firstMark]...), true
		}
	}
}

// readReasoning takes a section that the output begins with, or in. It drops the white space at both its ends.
func (p *Parser) readReasoning() {
	section := p.syntax.Section
	if p.options.Opening == InContent {
		return
	}
	if !p.options.MidText {
		if !p.next(section.Open) && !p.thinking && !p.sees(section.Close) {
			p.at = 0
			return
		}
		p.thinking = true
		p.skipSpace()
	}
	for {
		from := p.at
		if p.next(section.Close) {
			break
		}
		if !p.more() {
			return
		}
		p.at++
		p.copy(&p.reasoning, from)
	}
	p.thinking = false
	p.run(func(b byte) bool { return b == '\n' })
}

// readContent takes the rest. It drops white space that only sets calls apart.
func (p *Parser) readContent() {
	for !p.done && p.more() {
		from := p.at
		if len(p.options.Tools) > 0 {
			if p.skipSpace(); p.tryCalls() {
				continue
			}
		}
		if p.afterCall && (!p.content.begun || !p.more()) {
			from = p.at
		}
		if p.more() {
			p.at++
		}
		p.afterCall = false
		p.copy(&p.content, from)
	}
}

// tryCalls takes the calls that begin here, if any do.
func (p *Parser) tryCalls() (ok bool) {
	from := p.at
	if p.options.Enforced {
		ok = p.streamCalls()
	} else {
		var calls []Call
		if calls, ok = p.syntax.read(p); ok {
			p.give(calls...)
		}
	}
	if !ok {
		p.at = from
	}
	return ok
}

// leading says whether calls without a marker can begin here: before all content, or after a call.
func (p *Parser) leading() bool { return !p.content.begun || p.afterCall }

func (p *Parser) offered(name string) bool {
	_, ok := p.options.Tools[name]
	return ok
}

// give adds whole calls to the reply.
func (p *Parser) give(calls ...Call) {
	for _, c := range calls {
		if !p.done {
			c.Index = p.calls
			p.parts, p.calls = append(p.parts, c), p.calls+1
			p.afterCall, p.done = true, p.options.SingleCall
		}
	}
}
