package tokenizer

import (
	"bytes"
	"encoding/json/jsontext"
	"errors"
)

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
