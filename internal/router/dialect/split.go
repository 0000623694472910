package dialect

import (
	"bytes"
	"fmt"

	"github.com/tidwall/gjson"

	"baton/internal/api"
)

// split is how a request becomes parts, each of which has a flow of its own.
type split struct {
	prompts   [][]byte // JSON; nil unless a list was split
	choices   int      // for each prompt; set by either kind of split
	byChoices bool
}

// Prompt is one part of a request, from which the body of each call is made.
type Prompt struct {
	Endpoint api.Endpoint
	Body     api.Object
	Streamed bool
}

// IsBatch tells a list of prompts from one prompt of token ids, by its first element.
func IsBatch(raw []byte) bool {
	rest, isList := bytes.CutPrefix(raw, []byte("["))
	rest = bytes.TrimLeft(rest, " \t\r\n")
	return isList && len(rest) > 0 && (rest[0] == '"' || rest[0] == '[')
}

// SplitPrompts makes a part of each prompt in a list, and unwraps a list of one.
func (r *Request) SplitPrompts() error {
	written := r.Body.Raw("prompt")
	if r.Endpoint != api.Completions || !IsBatch(written) {
		return nil
	}
	prompts, choices, err := api.SplitPrompts(r.Body.Only("prompt", "n", "best_of"))
	if err != nil {
		return err
	}
	if len(prompts) == 1 {
		r.Body = r.Body.With(Raw("prompt", prompts[0].Raw))
		return nil
	}
	r.choices = choices
	for _, prompt := range prompts {
		r.prompts = append(r.prompts, []byte(prompt.Raw))
	}
	if rest := r.Bytes - len(written); rest*len(prompts) > api.MaxBodyBytes {
		return api.Invalid("prompt", "has %d prompts, and the other %d bytes of the request go with each, which is over %d MiB in all: split the request",
			len(prompts), rest, api.MaxBodyBytes>>20)
	}
	// No worker sees the whole list, so none could refuse one prompt before another's prefill.
	_, err = api.ParseRequest(api.Completions, fmt.Appendf(nil, `{"model":"any","prompt":%s}`, written))
	return err
}

// SplitChoices makes a part of each of the n choices, for an engine whose hand-over has one reader.
func (r *Request) SplitChoices() error {
	written := r.Body.Raw("n")
	if !IsSet(written) {
		return nil
	}
	n, ok := WholeNumber(written)
	if !ok || n < 1 || n > api.MaxChoices {
		return api.Invalid("n", "must be a whole number from 1 to %d", api.MaxChoices)
	}
	r.choices, r.byChoices = int(n), n > 1
	return nil
}

// CheckListedIDs refuses a list in which some prompt has an id that the model
// lacks, which a worker would find only after others had been computed.
func (r *Request) CheckListedIDs(vocabulary int) error {
	for i, prompt := range r.prompts {
		for _, id := range gjson.ParseBytes(prompt).ForEach {
			if id.Int() >= int64(vocabulary) && id.Type == gjson.Number {
				return api.Invalid(fmt.Sprintf("prompt[%d]", i), "has %d, but ids must be from 0 to %d", id.Int(), vocabulary-1)
			}
		}
	}
	return nil
}

// Parts is how many flows the request takes.
func (s *split) Parts() int { return max(len(s.prompts), 1) * s.partsEach() }

func (s *split) partsEach() int {
	if s.byChoices {
		return s.choices
	}
	return 1
}

// PromptOf is the place of a part's prompt in the client's list, if a list was split.
func (s *split) PromptOf(part int) (index int, isListed bool) {
	return part / s.partsEach(), s.prompts != nil
}

// indexOf is the client's index for the choice that a part's worker gave some index.
func (s *split) indexOf(part, index int) int {
	if s.byChoices {
		return part + index*s.choices // the worker's index is above 0 only if it got a whole list
	}
	return part*s.choices + index
}

// Part is the request as if it had only that part. Choices that are split draw
// from successive seeds, as they do inside vLLM.
func (r *Request) Part(part int) *Prompt {
	body := r.Body
	if prompt, isListed := r.PromptOf(part); isListed {
		body = body.With(api.Member{Name: "prompt", Raw: r.prompts[prompt]})
	}
	if r.byChoices {
		body = body.With(Int("n", 1), Without("best_of"))
		if seed, ok := WholeNumber(body.Raw("seed")); ok && seed != unseeded {
			body = body.With(Int("seed", seed+int64(part%r.choices)))
		}
	}
	return &Prompt{Endpoint: r.Endpoint, Body: body, Streamed: r.Streaming.Enabled}
}

// unseeded is the seed that asks for none.
const unseeded = -1

// Lead is the body with only the first prompt of a batch, by which the whole batch is placed.
func (p *Prompt) Lead() api.Object {
	if name := p.BatchField(); name != "" {
		return p.Body.With(Raw(name, gjson.GetBytes(p.Body.Raw(name), "0").Raw))
	}
	return p.Body
}

// BatchField names the member that has a list of prompts, or is empty.
func (p *Prompt) BatchField() string {
	switch {
	case p.Endpoint == api.Completions && IsBatch(p.Body.Raw("prompt")):
		return "prompt"
	case p.Endpoint == Generate && IsBatch(p.Body.Raw("text")):
		return "text"
	case p.Endpoint == Generate && IsBatch(p.Body.Raw("input_ids")):
		return "input_ids"
	}
	return ""
}
