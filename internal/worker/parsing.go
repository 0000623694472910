package worker

import (
	"crypto/sha256"
	"encoding/hex"
	"fmt"

	"baton/internal/api"
	"baton/internal/text/reply"
)

// parsing sorts the text of a chat's choice into reasoning, content and calls.
type parsing struct {
	parser   *reply.Parser
	replyID  string
	shortIDs bool
}

// parse takes the text of the choice's latest token.
func (c *choice) parse(text string) (d reply.Delta) {
	p := c.parsing.parser
	thought := p.Thinking()
	d = p.Push(text)
	if thought || p.Thinking() {
		c.untakenReasoning++
	}
	if p.Done() {
		c.finish = api.FinishStop // as at a stop string, even on the last token that the limit allows
	}
	if !c.finished() {
		return d
	}
	rest := p.End(c.finish == api.FinishLength)
	if c.finish == api.FinishStop && p.Called() {
		c.finish = api.FinishToolCalls
	}
	return reply.Delta{Reasoning: d.Reasoning + rest.Reasoning, Content: d.Content + rest.Content, Calls: append(d.Calls, rest.Calls...)}
}

// wireCalls gives each call that begins here its id.
func (c *choice) wireCalls(calls []reply.Call) (wire []api.ToolCall) {
	for _, call := range calls {
		next := api.ToolCall{Index: call.Index, Name: call.Name, Arguments: call.Arguments}
		if call.Name != "" {
			next.ID = c.callID(call.Index)
		}
		wire = append(wire, next)
	}
	return wire
}

// callID follows from the response's id, so it is the same on any worker.
func (c *choice) callID(index int) string {
	sum := sha256.Sum256(fmt.Appendf(nil, "%s %d %d", c.parsing.replyID, c.index, index))
	if c.parsing.shortIDs {
		return hex.EncodeToString(sum[:])[:mistralIDLength]
	}
	return "call_" + hex.EncodeToString(sum[:12])
}

// mistralIDLength is the only one that Mistral's templates take.
const mistralIDLength = 9
