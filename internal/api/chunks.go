package api

// Chunks writes a Reply as a stream. The caller flushes the Responder.
type Chunks struct {
	to        *Responder
	reply     Reply
	streaming Streaming
	begun     map[int]bool // by choice
	counted   Usage        // as of the last Add

	resumable bool
	comments  []byte // of the next event
	silent    int    // events still to be left out
}

// NewChunks writes nothing until the first Add.
func NewChunks(to *Responder, reply Reply, streaming Streaming) *Chunks {
	return &Chunks{to: to, reply: reply, streaming: streaming, begun: map[int]bool{}}
}

// Describe makes the stream resumable. It comes before the first Add.
func (c *Chunks) Describe(origin Origin) { c.resumable, c.comments = true, origin.comment() }

// Described says whether Describe has been called.
func (c *Chunks) Described() bool { return c.resumable }

// Count has the next event tell a router of the drafts, unless there were none.
func (c *Chunks) Count(drafts Drafts) {
	if drafts.Tokens > 0 {
		c.comments = append(c.comments, drafts.comment()...)
	}
}

// Skip leaves out the next events, which another worker has delivered.
func (c *Chunks) Skip(events int) { c.silent = events }

// Skipping is how many events are still to be left out.
func (c *Chunks) Skipping() int { return c.silent }

// Add queues the chunk for out, which stands for the tokens taken, after one with the
// role if it is the first of a chat's choice. The usage counts the tokens of all choices so far.
func (c *Chunks) Add(out Output, taken []int32, usage Usage) error {
	next := c.reply.choice(out)
	if c.reply.Endpoint == Chat {
		if !c.begun[out.Index] {
			c.begun[out.Index] = true
			before := NewUsage(usage.PromptTokens, usage.Details.CachedTokens, c.counted.CompletionTokens)
			before.CompletionDetails = c.counted.CompletionDetails
			if err := c.queue(c.continuous(before), choice{Index: out.Index, Delta: &delta{Role: assistant}}); err != nil {
				return err
			}
		}
		next.Delta = deltaOf(&out)
	}
	c.counted = usage
	if c.resumable {
		c.comments = append(c.comments, ChoiceProgress{taken, out.FinishReason != ""}.comment(out.Index)...)
	}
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
	comments := c.comments
	c.comments = c.comments[:0]
	if c.silent > 0 {
		c.silent--
		return nil
	}
	data, err := marshal(c.reply.response("chat.completion.chunk", usage, choices))
	if err == nil {
		c.to.QueueRaw(comments)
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
