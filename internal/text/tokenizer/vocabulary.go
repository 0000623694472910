package tokenizer

import (
	"encoding/json/jsontext"
	"fmt"
	"slices"
	"strconv"
)

// The vocabulary and the merges are nearly all of a file, and most of a warm
// start. So they are read without reflection, and without a string for each entry.

// vocabulary is the model's tokens, as the file spells them.
type vocabulary struct {
	entries []entry
	ids     map[string]int32
	size    int     // the highest id, plus one
	plain   []entry // what unspelled has found
}

type entry struct {
	text string
	id   int32
}

// maxTokens keeps a damaged id from sizing a table. Real vocabularies are under a tenth of it.
const maxTokens = 1 << 22

// UnmarshalJSONFrom passes over the list that a Unigram model has, so that check can name the model.
func (v *vocabulary) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() != '{' {
		return dec.SkipValue()
	}
	var texts textList
	var entries []entry
	err := eachMember(dec, func() error {
		if err := texts.read(dec); err != nil {
			return err
		}
		number, err := dec.ReadValue()
		if err != nil {
			return err
		}
		id, err := strconv.Atoi(string(number))
		if err != nil || id < 0 || id >= maxTokens {
			return fmt.Errorf("token %q has id %.20s, want 0 to %d", texts.span(len(entries), 1), number, maxTokens-1)
		}
		entries = append(entries, entry{id: int32(id)})
		return nil
	})
	texts.name(entries)
	*v = newVocabulary(entries)
	return err
}

// newVocabulary keeps the last of the entries that have the same text.
func newVocabulary(entries []entry) vocabulary {
	v := vocabulary{ids: make(map[string]int32, len(entries))}
	for _, e := range entries {
		v.ids[e.text] = e.id
	}
	v.entries = entries[:0]
	for _, e := range entries {
		if len(v.ids) == len(entries) || v.ids[e.text] == e.id {
			v.entries, v.size = append(v.entries, e), max(v.size, int(e.id)+1)
		}
	}
	return v
}

func (v *vocabulary) id(text []byte) int32 {
	if id, ok := v.ids[string(text)]; ok {
		return id
	}
	return noToken
}

// respelled gives each entry the text that spell appends for it.
func (v *vocabulary) respelled(spell func(dst []byte, text string) []byte) []entry {
	var texts textList
	for _, e := range v.entries {
		texts.bytes = spell(texts.bytes, e.text)
		texts.ends = append(texts.ends, len(texts.bytes))
	}
	entries := slices.Clone(v.entries)
	texts.name(entries)
	return entries
}

// unspelled gives each entry the bytes that it spells in the byte alphabet, or none if it is not written in that.
func (v *vocabulary) unspelled() []entry {
	if v.plain == nil {
		v.plain = v.respelled(func(dst []byte, text string) []byte {
			dst, _ = appendFromByteAlphabet(dst, text)
			return dst
		})
	}
	return v.plain
}
