package api

// Chunks writes a Reply as a stream. The router uses it too, so a request that
// ends in the context phase looks as it would from one worker.
type Chunks struct {
	to        *Responder
	reply     Reply
	streaming Streaming
	begun     bool
}

// NewChunks writes nothing until the first Add.
func NewChunks(to *Responder, reply Reply, streaming Streaming) *Chunks {
	return &Chunks{to: to, reply: reply, streaming: streaming}
}

// Add queues the chunk for out, and ends the stream if out has a finish reason.
// The usage counts all tokens so far. The caller flushes the Responder.
func (c *Chunks) Add(out Output, usage Usage) error {
	for _, chunk := range c.chunksFor(out, usage) {
		data, err := marshal(chunk)
		if err != nil {
			return err
		}
		c.to.Queue(data)
	}
	c.begun = true
	if out.FinishReason != "" {
		c.to.Queue([]byte(Done))
	}
	return nil
}

func (c *Chunks) chunksFor(out Output, usage Usage) []response {
	var chunks []response
	next := c.reply.choice(out)
	if c.reply.Endpoint == Chat {
		if !c.begun {
			before := NewUsage(usage.PromptTokens, usage.Details.CachedTokens, 0)
			chunks = append(chunks, c.reply.chunk(c.continuous(before), choice{Delta: &message{Role: assistant}}))
		}
		next.Delta = &message{Content: &out.Text}
	}
	chunks = append(chunks, c.reply.chunk(c.continuous(usage), next))
	if out.FinishReason != "" && c.streaming.IncludeUsage {
		chunks = append(chunks, c.reply.chunk(&usage))
	}
	return chunks
}

func (c *Chunks) continuous(usage Usage) *Usage {
	if !c.streaming.ContinuousUsage {
		return nil
	}
	return &usage
}
