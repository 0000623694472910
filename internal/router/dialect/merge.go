package dialect

import (
	"cmp"
	"maps"
	"slices"

	"github.com/tidwall/gjson"
)

// Merger makes one reply of the replies to each part of a request, with choices
// indexed prompt*n + choice and usage summed. It is not safe for concurrent use.
type Merger struct {
	request  *Request
	envelope []byte           // the first reply without its choices; gives the rest their id and time
	choices  map[int64]string // by index, of whole answers
	counts   [][][]count      // the latest, by prompt and then by choice if those are split
	usage    string           // the latest as it came, which gives the total its form
	// toldUsage says that a stream had a chunk with nothing but its usage.
	toldUsage bool
}

// NewMerger expects a reply for each of r's parts.
func NewMerger(r *Request) *Merger {
	m := &Merger{request: r, choices: map[int64]string{}, counts: make([][][]count, r.Parts()/r.partsEach())}
	for prompt := range m.counts {
		m.counts[prompt] = make([][]count, r.partsEach())
	}
	return m
}

// AddAnswer takes a part's whole answer.
func (m *Merger) AddAnswer(part int, answer []byte) error {
	return m.take(part, answer, func(index int64, choice string) { m.choices[index] = choice })
}

// Answer is the whole answer, once every part has been added.
func (m *Merger) Answer() ([]byte, error) {
	var choices []string
	for _, index := range slices.Sorted(maps.Keys(m.choices)) {
		choices = append(choices, m.choices[index])
	}
	return m.withUsage(choices)
}

// Chunk returns a part's chunk as one of the merged stream, or nil for the chunk that has only its usage.
func (m *Merger) Chunk(part int, chunk []byte) ([]byte, error) {
	var choices []string
	if err := m.take(part, chunk, func(_ int64, choice string) { choices = append(choices, choice) }); err != nil {
		return nil, err
	}
	hasUsage := gjson.GetBytes(chunk, "usage").IsObject()
	if len(choices) == 0 {
		m.toldUsage = m.toldUsage || hasUsage
		return nil, nil
	}
	edited := Editor{JSON: chunk}
	edited.Set("choices", List(choices))
	for _, name := range []string{"id", "created"} {
		if value := gjson.GetBytes(m.envelope, name); value.Exists() {
			edited.Set(name, value.Raw)
		}
	}
	if hasUsage {
		m.setUsage(&edited)
	}
	return edited.JSON, edited.Err
}

// UsageChunk ends a merged stream. It is nil if the client did not ask for the usage.
func (m *Merger) UsageChunk() ([]byte, error) {
	if !m.request.Streaming.IncludeUsage && !m.toldUsage {
		return nil, nil
	}
	return m.withUsage(nil)
}

// take notes a reply's usage, and yields its choices under their new indexes.
func (m *Merger) take(part int, reply []byte, yield func(index int64, choice string)) (err error) {
	if !IsObject(reply) {
		return ErrNotObject
	}
	if m.envelope == nil {
		envelope := Editor{JSON: reply}
		envelope.Set("choices", "[]")
		m.envelope, err = slices.Clone(envelope.JSON), envelope.Err
	}
	if usage, each := gjson.GetBytes(reply, "usage"), m.request.partsEach(); usage.IsObject() {
		m.counts[part/each][part%each], m.usage = countsOf(usage, ""), usage.Raw
	}
	for place, written := range gjson.GetBytes(reply, "choices").Array() {
		if told := written.Get("index"); told.Exists() {
			place = int(told.Int())
		}
		choice, index := Editor{JSON: []byte(written.Raw)}, int64(m.request.indexOf(part, place))
		choice.SetInt("index", index)
		yield(index, string(choice.JSON))
		err = cmp.Or(err, choice.Err)
	}
	return err
}

func (m *Merger) withUsage(choices []string) ([]byte, error) {
	reply := Editor{JSON: m.envelope}
	m.setUsage(&reply)
	reply.Set("choices", List(choices))
	return reply.JSON, reply.Err
}

func (m *Merger) setUsage(reply *Editor) {
	total, err := sumUsage(m.usage, m.counts)
	reply.Err = cmp.Or(reply.Err, err)
	reply.Set("usage", total)
}
