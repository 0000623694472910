package api

import "github.com/tidwall/gjson"

// SplitPrompts returns each prompt of a completions body that passed CheckJSON, and
// the n that the body asks for. It refuses a list that makes more than MaxSequences.
// What is in each prompt is left to ParseRequest.
func SplitPrompts(body []byte) (prompts []gjson.Result, n int, err error) {
	root := field{Result: gjson.ParseBytes(body)}
	n, bestOf := 1, 1
	for name, dst := range map[string]*int{"n": &n, "best_of": &bestOf} {
		if value, ok := wholeNumber(root.Get(name)); ok && value >= 1 && value <= MaxChoices {
			*dst = int(value)
		}
	}
	fields, err := promptFields(root.member("prompt", root.Get("prompt")))
	if err != nil {
		return nil, 0, err
	}
	for _, f := range fields {
		prompts = append(prompts, f.Result)
	}
	return prompts, n, checkSequences(len(prompts), max(n, bestOf))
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
