package tokenizer

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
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
	size    int // the highest id, plus one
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

// mergeList holds the two tokens of each merge.
type mergeList struct{ textList }

func (m *mergeList) len() int { return len(m.ends) / 2 }

// UnmarshalJSONFrom accepts both "a b" and ["a", "b"].
func (m *mergeList) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() != '[' {
		return errors.New("want a list of merges")
	}
	return eachMember(dec, func() error {
		if dec.PeekKind() != '[' {
			return m.readJoined(dec)
		}
		before := len(m.ends)
		err := eachMember(dec, func() error { return m.read(dec) })
		if err == nil && len(m.ends) != before+2 {
			return errors.New("want two tokens in a merge")
		}
		return err
	})
}

func (m *mergeList) readJoined(dec *jsontext.Decoder) error {
	start := len(m.bytes)
	if err := m.read(dec); err != nil {
		return err
	}
	left, right, _ := bytes.Cut(m.bytes[start:], []byte(" "))
	m.bytes = append(m.bytes[:start+len(left)], right...)
	m.ends = append(m.ends[:len(m.ends)-1], start+len(left), len(m.bytes))
	return nil
}

// textList is many short texts, end to end.
type textList struct {
	bytes []byte
	ends  []int
}

// read appends the decoder's next value, which must be a string.
func (l *textList) read(dec *jsontext.Decoder) error {
	quoted, err := dec.ReadValue()
	if err != nil {
		return err
	}
	if quoted.Kind() != '"' {
		return fmt.Errorf("%s is %.20s, want a token's text", dec.StackPointer(), quoted)
	}
	l.bytes, err = jsontext.AppendUnquote(l.bytes, quoted)
	l.ends = append(l.ends, len(l.bytes))
	return err
}

func (l *textList) start(i int) int {
	if i == 0 {
		return 0
	}
	return l.ends[i-1]
}

// name gives the entries their texts, which share one string.
func (l *textList) name(entries []entry) {
	all := string(l.bytes)
	for i := range entries {
		entries[i].text = all[l.start(i):l.ends[i]]
	}
}

// span is count texts from the first, joined.
func (l *textList) span(first, count int) []byte {
	return l.bytes[l.start(first):l.ends[first+count-1]]
}

// eachMember reads an object or a list, of which read takes each member.
func eachMember(dec *jsontext.Decoder, read func() error) error {
	if _, err := dec.ReadToken(); err != nil {
		return err
	}
	for kind := dec.PeekKind(); kind != '}' && kind != ']'; kind = dec.PeekKind() {
		if err := read(); err != nil {
			return err
		}
	}
	_, err := dec.ReadToken()
	return err
}
