package api

import "github.com/tidwall/gjson"

// SplitPrompts returns each prompt of a completions body that passed CheckJSON, and
// the n that the body asks for. It refuses a list that makes more than MaxSequences.
// What is in each prompt is left to ParseRequest.
func SplitPrompts(body []byte) (prompts []gjson.Result, n int, err error) {
	n, drawn := choicesOf(body)
	fields, err := promptFields(field{"prompt", gjson.GetBytes(body, "prompt")})
	if err != nil {
		return nil, 0, err
	}
	for _, f := range fields {
		prompts = append(prompts, f.Result)
	}
	return prompts, n, checkSequences(len(prompts), drawn)
}

// choicesOf reads n and best_of. It passes over a bad value, which ParseRequest refuses.
func choicesOf(body []byte) (n, drawn int) {
	valueOf := func(name string, otherwise int) int {
		if value, ok := wholeNumber(gjson.GetBytes(body, name)); ok && value >= 1 && value <= MaxChoices {
			return int(value)
		}
		return otherwise
	}
	n = valueOf("n", 1)
	return n, max(n, valueOf("best_of", n))
}

func (r *Request) readPrompts(f field) error {
	fields, err := promptFields(f)
	if err != nil {
		return err
	}
	r.Prompts = make([]Prompt, len(fields))
	for i, each := range fields {
		switch {
		case each.Type == gjson.String:
			r.Prompts[i] = Prompt{Field: each.name, Text: each.Str}
		case !each.IsArray():
			return each.want("a string, a list of token ids, or a list of those")
		default:
			if r.Prompts[i], err = readPromptIDs(each); err != nil {
				return err
			}
		}
	}
	return nil
}

func readPromptIDs(f field) (Prompt, error) {
	prompt := Prompt{Field: f.name}
	if err := tokenIDs(&prompt.IDs)(f); err != nil || len(prompt.IDs) > 0 {
		return prompt, err
	}
	return prompt, Invalid(f.name, "is empty, but needs at least one token")
}

// promptFields tells a list of prompts from one prompt of token ids by its first element.
func promptFields(f field) ([]field, error) {
	first := f.Get("0")
	if !f.IsArray() || first.Type != gjson.String && !first.IsArray() {
		return []field{f}, nil
	}
	var prompts []field
	for _, value := range f.ForEach {
		if len(prompts) == MaxSequences {
			return nil, Invalid(f.name, "has more prompts than the limit of %d: split the request", MaxSequences)
		}
		prompts = append(prompts, f.element(len(prompts), value))
		if value.Type != gjson.String && !value.IsArray() {
			return nil, prompts[len(prompts)-1].want("a string or a list of token ids")
		}
	}
	return prompts, nil
}

func checkSequences(prompts, choices int) error {
	if prompts*choices > MaxSequences {
		return Invalid("prompt", "%d prompts with %d choices each are over the limit of %d in all: split the request", prompts, choices, MaxSequences)
	}
	return nil
}
