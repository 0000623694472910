package bench

import (
	"cmp"
	"encoding/json/jsontext"
	"errors"
	"fmt"
	"io"
	"slices"

	"github.com/tidwall/gjson"
)

// A Dataset is the prompts of a file, in its order, and from the top again once they run out.
type Dataset struct {
	name    string
	count   int
	output  Length
	entries []entry
}

// An entry is a line of a data set. Other fields are the data set's own business.
type entry struct {
	Prompt       string           `json:"prompt"`
	Turns        []string         `json:"turns"`
	Messages     []jsontext.Value `json:"messages"`
	OutputLength *int             `json:"output_length"`
}

// ReadDataset reads JSON lines. A run sends count of them, or all if that is 0.
// output is for the lines that give no output_length.
func ReadDataset(name string, r io.Reader, count int, output Length) (Dataset, error) {
	d := Dataset{name: name, output: output}
	err := readLines(name, r, 0, `{"prompt": "Hello"}`, func(e entry) error {
		d.entries = append(d.entries, e)
		return e.check()
	})
	d.count = cmp.Or(count, len(d.entries))
	return d, err
}

func (e entry) check() error {
	if given := min(len(e.Prompt), 1) + min(len(e.Turns), 1) + min(len(e.Messages), 1); given != 1 {
		return fmt.Errorf("the line needs exactly one of prompt, turns and messages, not empty, and has %d", given)
	}
	if slices.Contains(e.Turns, "") {
		return errors.New("one of the turns is empty")
	}
	for i, message := range e.Messages {
		if gjson.GetBytes(message, "role").Str == "" {
			return fmt.Errorf("messages/%d has no role", i)
		}
	}
	if e.OutputLength != nil {
		return checkTokens("output_length", e.OutputLength)
	}
	return nil
}

// NeedsChat implements [Workload].
func (d Dataset) NeedsChat() bool {
	return slices.ContainsFunc(d.entries, func(e entry) bool { return e.Prompt == "" })
}

func (d Dataset) String() string { return fmt.Sprintf("%d entries of %s", d.count, d.name) }

func (d Dataset) conversations(seed uint64, run int) []conversation {
	shapes := stream(seed, shapeStream)
	all := poisson(d.count, seed)
	for i := range all {
		e := d.entries[(run*d.count+i)%len(d.entries)]
		all[i].history = e.Messages
		texts := e.Turns
		if len(texts) == 0 {
			texts = []string{e.Prompt} // empty after messages, to which it adds nothing
		}
		output := d.output
		if e.OutputLength != nil {
			output = Exactly(*e.OutputLength)
		}
		for _, text := range texts {
			all[i].turns = append(all[i].turns, turn{prompt{text: text}, output.draw(shapes)})
		}
	}
	return all
}
