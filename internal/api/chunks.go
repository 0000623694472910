package api

// Chunks writes a Reply as a stream. The caller flushes the Responder.
type Chunks struct {
	to        *Responder
	reply     Reply
	streaming Streaming
	begun     map[int]bool // by choice
	counted   int          // completion tokens, as of the last Add
}

// NewChunks writes nothing until the first Add.
func NewChunks(to *Responder, reply Reply, streaming Streaming) *Chunks {
	return &Chunks{to: to, reply: reply, streaming: streaming, begun: map[int]bool{}}
}

// Add queues the chunk for out, after one with the role if it is the first of a
// chat's choice. The usage counts the tokens of all choices so far.
func (c *Chunks) Add(out Output, usage Usage) error {
	next := c.reply.choice(out)
	if c.reply.Endpoint == Chat {
		if !c.begun[out.Index] {
			c.begun[out.Index] = true
			before := NewUsage(usage.PromptTokens, usage.Details.CachedTokens, c.counted)
			if err := c.queue(c.continuous(before), choice{Index: out.Index, Delta: &message{Role: assistant}}); err != nil {
				return err
			}
		}
		next.Delta = &message{Content: &out.Text}
	}
	c.counted = usage.CompletionTokens
	return c.queue(c.continuous(usage), next)
}

// End queues the usage, if the client asked for it, and the event that ends the stream.
func (c *Chunks) End(usage Usage) error {
	if c.streaming.IncludeUsage {
		if err := c.queue(&usage); err != nil {
			return err
		}
	}
	c.to.Queue([]byte(Done))
	return nil
}

func (c *Chunks) queue(usage *Usage, choices ...choice) error {
	data, err := marshal(c.reply.response("chat.completion.chunk", usage, choices))
	if err == nil {
		c.to.Queue(data)
	}
	return err
}

func (c *Chunks) continuous(usage Usage) *Usage {
	if !c.streaming.ContinuousUsage {
		return nil
	}
	return &usage
}
