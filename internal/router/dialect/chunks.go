package dialect

import (
	"cmp"
	"encoding/json/v2"

	"github.com/tidwall/gjson"

	"baton/internal/api"
)

// Chunks turns an answer that ended in the context phase into the chunks that a
// worker would have streamed. They are cut from its bytes, so they keep whatever
// else the worker wrote.
func Chunks(body []byte, endpoint api.Endpoint, streaming api.Streaming) ([][]byte, error) {
	c := chunker{envelope: Editor{JSON: body}, continuous: streaming.ContinuousUsage}
	c.usage.Update(body)
	c.envelope.Set("choices", "[]")
	c.envelope.Remove("usage")
	if endpoint == api.Chat {
		c.envelope.Set("object", `"chat.completion.chunk"`)
	}
	for tokensBefore, whole := range gjson.GetBytes(body, "choices").Array() {
		choice := Editor{JSON: []byte(whole.Raw)}
		if message := whole.Get("message"); message.IsObject() {
			c.add(roleChoice(whole), tokensBefore)
			choice.Remove("message")
			choice.Set("delta", message.Raw)
			choice.Remove("delta.role")
		}
		c.add(choice, tokensBefore+1)
	}
	if streaming.IncludeUsage {
		last := c.envelope
		c.setUsage(&last, c.usage.Completion)
		c.keep(last)
	}
	return c.chunks, c.err
}

func roleChoice(whole gjson.Result) Editor {
	choice := Editor{JSON: []byte(`{"index":0,"delta":{"role":"assistant"},"logprobs":null,"finish_reason":null,"stop_reason":null}`)}
	choice.SetInt("index", whole.Get("index").Int())
	return choice
}

type chunker struct {
	envelope   Editor
	usage      Usage
	continuous bool

	chunks [][]byte
	err    error
}

func (c *chunker) add(choice Editor, completionTokens int) {
	chunk := c.envelope
	chunk.Err = cmp.Or(chunk.Err, choice.Err)
	chunk.Set("choices", "["+string(choice.JSON)+"]")
	if c.continuous {
		c.setUsage(&chunk, completionTokens)
	}
	c.keep(chunk)
}

func (c *chunker) keep(chunk Editor) {
	c.chunks, c.err = append(c.chunks, chunk.JSON), cmp.Or(c.err, chunk.Err)
}

func (c *chunker) setUsage(chunk *Editor, completionTokens int) {
	raw, err := json.Marshal(api.NewUsage(c.usage.Prompt, c.usage.Cached, completionTokens))
	chunk.Err = cmp.Or(chunk.Err, err)
	chunk.Set("usage", string(raw))
}
