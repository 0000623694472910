package tokenizer

import (
	"fmt"
	"strings"
)

type preTokenizerSpec struct {
	Type             string              `json:"type"`
	PreTokenizers    []*preTokenizerSpec `json:"pretokenizers"`
	Pattern          patternSpec         `json:"pattern"`
	Behavior         behavior            `json:"behavior"`
	Invert           bool                `json:"invert"`
	IndividualDigits bool                `json:"individual_digits"`
	Replacement      string              `json:"replacement"`
	PrependScheme    string              `json:"prepend_scheme"`
	AddPrefixSpace   *bool               `json:"add_prefix_space"`
	UseRegex         *bool               `json:"use_regex"`
	Split            *bool               `json:"split"`
}

// orTrue reads an option that is on unless the file turns it off.
func orTrue(option *bool) bool { return option == nil || *option }

// byteLevelWords is the word split that a ByteLevel step implies: GPT-2's.
const byteLevelWords = `'s|'t|'re|'ve|'m|'ll|'d| ?\p{L}+| ?\p{N}+| ?[^\s\p{L}\p{N}]+|\s+(?!\S)|\s+`

// preTokenizer cuts text into words, which merges never cross.
type preTokenizer struct {
	steps       []splitStep
	byteLevel   bool // the model's symbols are bytes, not characters
	removesText bool
}

// splitStep is the one shape that all supported pre-tokenizers take: rewrite, then cut.
type splitStep struct {
	space     string // replaces each space, unless empty
	prefix    string // put before a span that does not start with it
	firstOnly bool   // only the text's first span gets the prefix
	cutter    *cutter
}

func (p *preTokenizer) add(spec *preTokenizerSpec) error {
	if spec == nil {
		return nil
	}
	if spec.Type == "Sequence" {
		for _, inner := range spec.PreTokenizers {
			if err := p.add(inner); err != nil {
				return err
			}
		}
		return nil
	}
	if p.byteLevel {
		return unsupported("pre_tokenizer", spec.Type+" after ByteLevel")
	}
	step, err := newSplitStep(spec)
	if err != nil {
		return err
	}
	p.steps = append(p.steps, step)
	p.byteLevel = spec.Type == "ByteLevel"
	p.removesText = p.removesText || spec.Behavior == removed
	return nil
}

func newSplitStep(spec *preTokenizerSpec) (step splitStep, err error) {
	switch spec.Type {
	case "Split":
		step.cutter, err = newCutter(spec.Pattern, spec.Behavior, spec.Invert)
	case "Digits":
		digits := `\p{N}+`
		if spec.IndividualDigits {
			digits = `\p{N}`
		}
		step.cutter, err = newCutter(patternSpec{Regex: digits}, isolated, false)
	case "ByteLevel":
		if orTrue(spec.AddPrefixSpace) {
			step.prefix = " "
		}
		if orTrue(spec.UseRegex) {
			step.cutter, err = newCutter(patternSpec{Regex: byteLevelWords}, isolated, false)
		}
	case "Metaspace":
		return newMetaspace(spec)
	default:
		err = unsupported("pre_tokenizer", spec.Type)
	}
	return step, err
}

func newMetaspace(spec *preTokenizerSpec) (step splitStep, err error) {
	if spec.Replacement == "" {
		return step, unsupported("pre_tokenizer", "Metaspace without a replacement")
	}
	step.space = spec.Replacement
	switch spec.PrependScheme {
	case "", "always", "first":
		if orTrue(spec.AddPrefixSpace) {
			step.prefix, step.firstOnly = spec.Replacement, spec.PrependScheme == "first"
		}
	case "never":
	default:
		return step, unsupported("pre_tokenizer", fmt.Sprint("Metaspace with prepend_scheme ", spec.PrependScheme))
	}
	if orTrue(spec.Split) {
		step.cutter, err = newCutter(patternSpec{String: spec.Replacement}, mergedWithNext, false)
	}
	return step, err
}

// split reports the parts of s in order. It may use and grow *runes.
func (step *splitStep) split(s span, runes *[]rune, emit func(span)) {
	if step.space != "" {
		s.text = strings.ReplaceAll(s.text, " ", step.space)
	}
	if !strings.HasPrefix(s.text, step.prefix) && (s.first || !step.firstOnly) {
		s.text = step.prefix + s.text
	}
	if step.cutter == nil {
		emit(s)
		return
	}
	step.cutter.cut(s, runes, emit)
}
