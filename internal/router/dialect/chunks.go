package dialect

import (
	"cmp"

	"github.com/tidwall/gjson"

	"baton/internal/api"
)

// Chunks turns an answer that ended in the context phase into the chunks that a
// worker would have streamed. They are cut from its bytes, so they keep whatever
// else the worker wrote.
func (a *ContextAnswer) Chunks(endpoint api.Endpoint, streaming api.Streaming) ([][]byte, error) {
	body, err := a.Body()
	if err != nil {
		return nil, err
	}
	c := chunker{envelope: editor{json: body}, continuous: streaming.ContinuousUsage, usage: usageOf(body)}
	c.envelope.set("choices", "[]")
	c.envelope.remove("usage")
	if endpoint == api.Chat {
		c.envelope.set("object", `"chat.completion.chunk"`)
	}
	for tokensBefore, whole := range gjson.GetBytes(body, "choices").Array() {
		choice := editor{json: []byte(whole.Raw)}
		if message := whole.Get("message"); message.IsObject() {
			c.add(roleChoice(whole), tokensBefore)
			choice.remove("message")
			choice.set("delta", message.Raw)
			choice.remove("delta.role")
		}
		c.add(choice, tokensBefore+1)
	}
	if streaming.IncludeUsage {
		last := c.envelope
		last.setUsage(c.usage)
		c.keep(last)
	}
	return c.chunks, c.err
}

func roleChoice(whole gjson.Result) editor {
	choice := editor{json: []byte(`{"index":0,"delta":{"role":"assistant"},"logprobs":null,"finish_reason":null,"stop_reason":null}`)}
	choice.setInt("index", whole.Get("index").Int())
	return choice
}

type chunker struct {
	envelope   editor
	usage      api.Usage
	continuous bool

	chunks [][]byte
	err    error
}

func (c *chunker) add(choice editor, completionTokens int) {
	chunk := c.envelope
	chunk.err = cmp.Or(chunk.err, choice.err)
	chunk.set("choices", "["+string(choice.json)+"]")
	if c.continuous {
		chunk.setUsage(api.NewUsage(c.usage.PromptTokens, c.usage.Details.CachedTokens, completionTokens))
	}
	c.keep(chunk)
}

func (c *chunker) keep(chunk editor) {
	c.chunks, c.err = append(c.chunks, chunk.json), cmp.Or(c.err, chunk.err)
}
