package tokenizer

import (
	"fmt"
	"slices"
)

type postProcessorSpec struct {
	Type       string               `json:"type"`
	Processors []*postProcessorSpec `json:"processors"`
	Single     []struct {
		SpecialToken *struct {
			Name string `json:"id"`
		} `json:"SpecialToken"` // nil for the text itself
	} `json:"single"`
	SpecialTokens map[string]struct {
		IDs []int32 `json:"ids"`
	} `json:"special_tokens"`
}

// frame is the special tokens that go around an encoded text.
type frame struct {
	before, after []int32
}

func (f *frame) add(spec *postProcessorSpec) error {
	if spec == nil {
		return nil
	}
	switch spec.Type {
	case "Sequence":
		for _, inner := range spec.Processors {
			if err := f.add(inner); err != nil {
				return err
			}
		}
		return nil
	case "ByteLevel": // changes offsets only
		return nil
	case "TemplateProcessing":
		return f.addTemplate(spec)
	default:
		return unsupported("post_processor", spec.Type)
	}
}

func (f *frame) addTemplate(spec *postProcessorSpec) error {
	sides := [][]int32{nil}
	for _, item := range spec.Single {
		if item.SpecialToken == nil {
			sides = append(sides, nil)
			continue
		}
		special, ok := spec.SpecialTokens[item.SpecialToken.Name]
		if !ok {
			return fmt.Errorf("post_processor uses %q, which its special_tokens lack", item.SpecialToken.Name)
		}
		sides[len(sides)-1] = append(sides[len(sides)-1], special.IDs...)
	}
	if len(sides) != 2 {
		return fmt.Errorf("post_processor has the text %d times, want once", len(sides)-1)
	}
	f.before, f.after = append(sides[0], f.before...), append(f.after, sides[1]...)
	return nil
}

func (f *frame) check(size int) error {
	for _, id := range slices.Concat(f.before, f.after) {
		if id < 0 || int(id) >= size {
			return fmt.Errorf("post_processor adds id %d, but there are %d tokens", id, size)
		}
	}
	return nil
}
