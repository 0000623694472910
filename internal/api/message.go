package api

const assistant = "assistant"

// message is a chat's whole answer.
type message struct {
	Role      string  `json:"role"`
	Content   *string `json:"content"` // null if there are only calls
	Reasoning string  `json:"reasoning_content,omitzero"`
	Calls     []call  `json:"tool_calls,omitzero"`
}

// delta is what a chunk adds to a message.
type delta struct {
	Role      string  `json:"role,omitzero"`
	Reasoning string  `json:"reasoning_content,omitzero"`
	Content   *string `json:"content,omitzero"`
	Calls     []call  `json:"tool_calls,omitzero"`
}

type call struct {
	Index    *int   `json:"index,omitzero"` // only in a delta
	ID       string `json:"id,omitzero"`
	Type     string `json:"type,omitzero"`
	Function struct {
		Name      string `json:"name,omitzero"`
		Arguments string `json:"arguments"`
	} `json:"function"`
}

func wholeMessage(out *Output) *message {
	m := &message{Role: assistant, Reasoning: out.Reasoning}
	if out.Text != "" || len(out.Calls) == 0 {
		m.Content = &out.Text
	}
	for _, c := range out.Calls {
		m.Calls = append(m.Calls, c.wire())
	}
	return m
}

func deltaOf(out *Output) *delta {
	d := &delta{Reasoning: out.Reasoning}
	if out.Text != "" || out.Reasoning == "" && len(out.Calls) == 0 {
		d.Content = &out.Text
	}
	for _, c := range out.Calls {
		part := c.wire()
		part.Index = &c.Index
		d.Calls = append(d.Calls, part)
	}
	return d
}

func (c ToolCall) wire() (w call) {
	w.ID, w.Function.Name, w.Function.Arguments = c.ID, c.Name, c.Arguments
	if c.ID != "" {
		w.Type = "function"
	}
	return w
}
