package api

import (
	"math"
	"strconv"
)

// Sampling is the fields that say how each token is picked.
type Sampling struct {
	Temperature   float32
	TopK          int
	TopP, TopPMin float32
	MinP          float32
	Seed          *uint64
	Bias          []Bias

	RepetitionPenalty, PresencePenalty, FrequencyPenalty float32
	// PromptIgnoreLength is how many of the prompt's first tokens the last two do not count.
	PromptIgnoreLength int
}

// Bias is an entry of logit_bias.
type Bias struct {
	ID    int32
	Value float32
}

func (s *Sampling) samplingSchema() schema {
	return schema{
		"temperature": number(&s.Temperature, 0, math.MaxFloat32, "a number from 0 up"),
		"top_k":       count(&s.TopK, 0),
		"top_p":       number(&s.TopP, math.SmallestNonzeroFloat32, 1, "a number above 0 and at most 1"),
		"top_p_min":   between(&s.TopPMin, 0, 1),
		"min_p":       between(&s.MinP, 0, 1),
		"seed":        s.readSeed,
		"logit_bias":  s.readBias,

		"repetition_penalty":   between(&s.RepetitionPenalty, 1e-6, 1e6), // so that logits stay finite
		"presence_penalty":     between(&s.PresencePenalty, -2, 2),
		"frequency_penalty":    between(&s.FrequencyPenalty, -2, 2),
		"prompt_ignore_length": count(&s.PromptIgnoreLength, 0),
	}
}

// readSeed takes any 64 bits, signed or not.
func (s *Sampling) readSeed(f field) error {
	seed, err := strconv.ParseUint(f.Raw, 10, 64)
	if err != nil {
		signed, ok := wholeNumber(f.Result)
		if !ok {
			return f.want("a 64-bit integer")
		}
		seed = uint64(signed)
	}
	s.Seed = &seed
	return nil
}

// readBias takes one spelling of each id, so that none can appear twice.
func (s *Sampling) readBias(f field) error {
	if !f.IsObject() {
		return f.want("an object from token id to number")
	}
	for key, value := range f.ForEach {
		entry := f.member(key.Str, value)
		id, err := strconv.ParseUint(key.Str, 10, 31)
		if err != nil || strconv.FormatUint(id, 10) != key.Str {
			return Invalid(entry.name, "the key must be a token id, in plain digits")
		}
		bias := Bias{ID: int32(id)}
		if err := between(&bias.Value, -100, 100)(entry); err != nil {
			return err
		}
		s.Bias = append(s.Bias, bias)
	}
	return nil
}
