package bench

import (
	"errors"
	"fmt"
	"io"
	"math"
)

// traceBlockTokens is how much of a prompt each of a Mooncake trace's hash ids stands for.
const traceBlockTokens = 512

// A Trace is recorded times, lengths and shared prefixes, in Mooncake's format. Its text is made up.
type Trace struct {
	name    string
	scale   float64
	records []record
}

type record struct {
	TimestampMs  *float64 `json:"timestamp"`
	InputLength  *int     `json:"input_length"`
	OutputLength *int     `json:"output_length"`
	HashIDs      []uint64 `json:"hash_ids"`
}

// ReadTrace reads the first count requests, or all if that is 0. scale
// multiplies every length, the blocks' too, so the same share of each prompt is shared.
func ReadTrace(name string, r io.Reader, count int, scale float64) (Trace, error) {
	t := Trace{name: name, scale: scale}
	const example = `{"timestamp": 0, "input_length": 600, "output_length": 50, "hash_ids": [0, 1]}`
	err := readLines(name, r, count, example, t.add)
	if err == nil && len(t.records) < count {
		err = fmt.Errorf("%s has %d requests, not %d: lower --requests", name, len(t.records), count)
	}
	return t, err
}

func (t *Trace) add(r record) error {
	if r.TimestampMs == nil {
		return errors.New("timestamp is missing")
	}
	earliest := 0.0
	if n := len(t.records); n > 0 {
		earliest = *t.records[n-1].TimestampMs
	}
	if *r.TimestampMs < earliest {
		return fmt.Errorf("timestamp is %v, but times must rise, and have reached %v", *r.TimestampMs, earliest)
	}
	if err := checkTokens("input_length", r.InputLength); err != nil {
		return err
	}
	if err := checkTokens("output_length", r.OutputLength); err != nil {
		return err
	}
	if longest := max(*r.InputLength, *r.OutputLength); float64(longest)*t.scale > maxTokens {
		return fmt.Errorf("%d tokens times --scale %v are over %d", longest, t.scale, maxTokens)
	}
	if blocks := (*r.InputLength + traceBlockTokens - 1) / traceBlockTokens; len(r.HashIDs) > blocks {
		return fmt.Errorf("hash_ids has %d ids, but %d tokens are %d blocks of %d", len(r.HashIDs), *r.InputLength, blocks, traceBlockTokens)
	}
	t.records = append(t.records, r)
	return nil
}

// NeedsChat implements [Workload].
func (Trace) NeedsChat() bool { return false }

func (t Trace) String() string {
	return fmt.Sprintf("%d requests of %s, with lengths times %v", len(t.records), t.name, t.scale)
}

func (t Trace) conversations(seed uint64, run int) []conversation {
	text := stream(seed, textStream+run)
	salt := text.Uint64()
	all := make([]conversation, len(t.records))
	for i, r := range t.records {
		var p prompt
		tokens, done := t.scaled(*r.InputLength), 0
		for block, id := range r.HashIDs {
			end := min(t.scaled((block+1)*traceBlockTokens), tokens)
			p.passages = append(p.passages, passage{salt + id, end - done})
			done = end
		}
		// What the ids leave uncovered is shared with no other request.
		p.passages = append(p.passages, passage{text.Uint64(), tokens - done})
		all[i] = conversation{
			atSeconds: (*r.TimestampMs - *t.records[0].TimestampMs) / 1000,
			turns:     []turn{{p, t.scaled(*r.OutputLength)}},
		}
	}
	return all
}

func (t Trace) scaled(tokens int) int {
	return int(max(1, min(math.Round(float64(tokens)*t.scale), maxTokens)))
}
