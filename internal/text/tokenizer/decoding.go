package tokenizer

import (
	"strconv"
	"strings"
)

type decoderSpec struct {
	Type     string        `json:"type"`
	Decoders []decoderSpec `json:"decoders"`
	Pattern  patternSpec   `json:"pattern"`
	Content  string        `json:"content"`
	Start    int           `json:"start"`
	Stop     int           `json:"stop"`
}

// decoding is the file's decoder, in one of the two shapes that can run a token at a time:
// ByteLevel, or Replace, ByteFallback, Fuse and perhaps a Strip of one leading space.
type decoding struct {
	byteLevel  bool
	old, new   string // the Replace step
	stripSpace bool
}

func newDecoding(spec *decoderSpec) (decoding, error) {
	if spec == nil {
		return decoding{}, unsupported("decoder", "null")
	}
	steps := []decoderSpec{*spec}
	if spec.Type == "Sequence" {
		steps = spec.Decoders
	}
	names := make([]string, len(steps))
	for i, step := range steps {
		names[i] = step.Type
	}
	switch shape := strings.Join(names, ", "); shape {
	case "ByteLevel":
		return decoding{byteLevel: true}, nil
	case "Replace, ByteFallback, Fuse", "Replace, ByteFallback, Fuse, Strip":
		return newFallbackDecoding(steps)
	default:
		return decoding{}, unsupported("decoder", shape)
	}
}

func newFallbackDecoding(steps []decoderSpec) (decoding, error) {
	replace, last := steps[0], steps[len(steps)-1]
	d := decoding{old: replace.Pattern.String, new: replace.Content, stripSpace: last.Type == "Strip"}
	if d.old == "" {
		return d, unsupported("decoder", "Replace with a Regex")
	}
	if d.stripSpace && (last.Content != " " || last.Start != 1 || last.Stop != 0) {
		return d, unsupported("decoder", "Strip of anything but one leading space")
	}
	return d, nil
}

// tokensOf is the bytes of a vocabulary's tokens, by id.
func (d *decoding) tokensOf(vocab *vocabulary) []token {
	tokens := make([]token, vocab.size)
	if d.byteLevel {
		for i, e := range vocab.unspelled() {
			if e.text == "" {
				e.text = strings.Clone(vocab.entries[i].text) // or it would keep the whole spelled vocabulary alive
			}
			tokens[e.id].bytes = e.text
		}
		return tokens
	}
	for _, e := range vocab.respelled(d.appendBytes) {
		tokens[e.id].bytes = e.text
	}
	return tokens
}

// appendBytes appends the bytes of a token that the file spells as text.
func (d *decoding) appendBytes(dst []byte, text string) []byte {
	if d.byteLevel {
		if dst, ok := appendFromByteAlphabet(dst, text); ok {
			return dst
		}
		return append(dst, text...)
	}
	if len(text) == len("<0x00>") && strings.HasPrefix(text, "<0x") && text[5] == '>' {
		if b, err := strconv.ParseUint(text[3:5], 16, 8); err == nil {
			return append(dst, byte(b))
		}
	}
	return append(dst, strings.ReplaceAll(text, d.old, d.new)...)
}
