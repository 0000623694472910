package tokenizer

import (
	"encoding/json/jsontext"
	"fmt"
)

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
