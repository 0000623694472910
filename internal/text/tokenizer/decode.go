package tokenizer

import (
	"strings"
	"unicode/utf8"
)

// Decode returns the text of ids, without the special tokens if skipSpecial is set.
// Ids outside the vocabulary are passed over, and bytes that make no character become U+FFFD.
//
// It differs from transformers in one case. There, one bad byte in a run of byte-fallback tokens
// also replaces the run's good characters, which a stream has already sent. Here they are kept.
func (t *Tokenizer) Decode(ids []int32, skipSpecial bool) string {
	var text []byte
	d := t.NewDecoder(skipSpecial)
	for _, id := range ids {
		text = d.Append(text, id)
	}
	return string(d.Flush(text))
}

// Decoder is Decode, one token at a time. It is not safe for concurrent use.
type Decoder struct {
	tokenizer   *Tokenizer
	skipSpecial bool
	stripSpace  bool   // no text yet, and the tokenizer puts a space before every text
	partial     []byte // the start of a character
}

// NewDecoder returns a Decoder at the start of a text.
func (t *Tokenizer) NewDecoder(skipSpecial bool) *Decoder {
	return &Decoder{tokenizer: t, skipSpecial: skipSpecial, stripSpace: t.decoder.stripSpace}
}

// Append appends to text the characters that id completes.
func (d *Decoder) Append(text []byte, id int32) []byte {
	token := d.tokenizer.token(id)
	if token.bytes == "" || token.special && d.skipSpecial {
		return text
	}
	if d.stripSpace {
		token.bytes, d.stripSpace = strings.TrimPrefix(token.bytes, " "), false
	}
	for i := range len(token.bytes) {
		text = d.appendByte(text, token.bytes[i])
	}
	return text
}

func (d *Decoder) appendByte(text []byte, b byte) []byte {
	d.partial = append(d.partial, b)
	switch {
	case !utf8.FullRune(d.partial):
		return text
	case utf8.Valid(d.partial):
		text = append(text, d.partial...)
		d.partial = d.partial[:0]
		return text
	case len(d.partial) == 1:
		return d.Flush(text)
	default: // b cuts a character short, and may begin another
		d.partial = d.partial[:len(d.partial)-1]
		return d.appendByte(d.Flush(text), b)
	}
}

// Flush appends to text what stands for an unfinished character, if there is one. As in the
// reference, that is one U+FFFD for a byte-level tokenizer, and otherwise one for each byte.
func (d *Decoder) Flush(text []byte) []byte {
	count := len(d.partial)
	if d.tokenizer.decoder.byteLevel {
		count = min(count, 1)
	}
	for range count {
		text = utf8.AppendRune(text, utf8.RuneError)
	}
	d.partial = d.partial[:0]
	return text
}
