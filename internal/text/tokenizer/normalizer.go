package tokenizer

import "strings"

type normalizerSpec struct {
	Type        string            `json:"type"`
	Normalizers []*normalizerSpec `json:"normalizers"`
	Prepend     string            `json:"prepend"`
	Pattern     patternSpec       `json:"pattern"`
	Content     string            `json:"content"`
}

// patternSpec is a literal string or a regular expression.
type patternSpec struct {
	String string `json:"String"`
	Regex  string `json:"Regex"`
}

// normalizer rewrites text before it is split into words.
type normalizer []func(string) string

func (n *normalizer) add(spec *normalizerSpec) error {
	if spec == nil {
		return nil
	}
	switch spec.Type {
	case "Sequence":
		for _, inner := range spec.Normalizers {
			if err := n.add(inner); err != nil {
				return err
			}
		}
	case "NFC":
		*n = append(*n, nfc)
	case "Prepend":
		*n = append(*n, func(text string) string { return spec.Prepend + text })
	case "Replace":
		if spec.Pattern.String == "" {
			return unsupported("normalizer", "Replace with a Regex")
		}
		*n = append(*n, func(text string) string { return strings.ReplaceAll(text, spec.Pattern.String, spec.Content) })
	default:
		return unsupported("normalizer", spec.Type)
	}
	return nil
}

func (n normalizer) apply(text string) string {
	for _, step := range n {
		if text != "" {
			text = step(text)
		}
	}
	return text
}
