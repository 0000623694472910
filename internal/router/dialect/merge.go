package dialect

import (
	"cmp"
	"slices"

	"github.com/tidwall/gjson"

	"baton/internal/api"
)

// Merger makes one reply of the replies to each prompt of a list, with choices
// indexed prompt*n + choice and usage summed. It is not safe for concurrent use.
type Merger struct {
	choicesEach int
	envelope    []byte      // the first reply without its choices; gives the rest their id and time
	choices     [][]string  // by prompt, of whole answers
	usage       []api.Usage // by prompt, the latest
}

// NewMerger expects a reply for each of r's prompts.
func NewMerger(r *Request) *Merger {
	return &Merger{choicesEach: r.Choices, choices: make([][]string, r.Prompts()), usage: make([]api.Usage, r.Prompts())}
}

// AddAnswer takes a prompt's whole answer, which has passed ForClient.
func (m *Merger) AddAnswer(prompt int, answer []byte) (err error) {
	m.choices[prompt], err = m.take(prompt, answer)
	return err
}

// Answer is the whole answer, once every prompt has been added.
func (m *Merger) Answer() ([]byte, error) { return m.withUsage(slices.Concat(m.choices...)) }

// Chunk returns a prompt's chunk as a part of the merged stream, or nil for the
// chunk that has only its usage.
func (m *Merger) Chunk(prompt int, chunk []byte) ([]byte, error) {
	if !isObject(chunk) {
		return nil, errNotObject
	}
	choices, err := m.take(prompt, chunk)
	if err != nil || len(choices) == 0 {
		return nil, err
	}
	edited := editor{json: chunk}
	edited.set("choices", list(choices))
	for _, name := range []string{"id", "created"} {
		if value := gjson.GetBytes(m.envelope, name); value.Exists() {
			edited.set(name, value.Raw)
		}
	}
	if gjson.GetBytes(chunk, "usage").IsObject() {
		edited.setUsage(m.total())
	}
	return edited.json, edited.err
}

// UsageChunk ends a merged stream whose client asked for the usage.
func (m *Merger) UsageChunk() ([]byte, error) { return m.withUsage(nil) }

// take notes a reply's usage, and returns its choices under their new indexes.
func (m *Merger) take(prompt int, reply []byte) (choices []string, err error) {
	if m.envelope == nil {
		envelope := editor{json: reply}
		envelope.set("choices", "[]")
		m.envelope, err = slices.Clone(envelope.json), envelope.err
	}
	if gjson.GetBytes(reply, "usage").IsObject() {
		m.usage[prompt] = usageOf(reply)
	}
	for _, written := range gjson.GetBytes(reply, "choices").Array() {
		choice := editor{json: []byte(written.Raw)}
		choice.setInt("index", int64(prompt*m.choicesEach)+written.Get("index").Int())
		choices, err = append(choices, string(choice.json)), cmp.Or(err, choice.err)
	}
	return choices, err
}

func (m *Merger) withUsage(choices []string) ([]byte, error) {
	reply := editor{json: m.envelope}
	reply.setUsage(m.total())
	reply.set("choices", list(choices))
	return reply.json, reply.err
}

func (m *Merger) total() (sum api.Usage) {
	for _, usage := range m.usage {
		sum = sum.Plus(usage)
	}
	return sum
}
