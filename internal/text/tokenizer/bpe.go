package tokenizer

import (
	"errors"
	"fmt"
	"unicode/utf8"
)

type modelSpec struct {
	Type         string     `json:"type"` // absent in old BPE files
	Vocab        vocabulary `json:"vocab"`
	Merges       *mergeList `json:"merges"`
	Dropout      float64    `json:"dropout"`
	Prefix       string     `json:"continuing_subword_prefix"`
	Suffix       string     `json:"end_of_word_suffix"`
	UnkToken     string     `json:"unk_token"`
	ByteFallback bool       `json:"byte_fallback"`
	IgnoreMerges bool       `json:"ignore_merges"`
}

func (spec *modelSpec) check() error {
	switch {
	case spec.Type != "BPE" && spec.Type != "":
		return unsupported("model", spec.Type)
	case len(spec.Vocab.ids) == 0 || spec.Merges == nil:
		return errors.New("model.vocab or model.merges is missing: use a model with a BPE tokenizer")
	case spec.Dropout != 0:
		return unsupported("model", "BPE with dropout")
	case spec.Prefix != "":
		return unsupported("model", "BPE with continuing_subword_prefix")
	case spec.Suffix != "":
		return unsupported("model", "BPE with end_of_word_suffix")
	}
	return nil
}

// bpe is the tables of byte-pair encoding. A merger applies them.
type bpe struct {
	byteLevel bool
	byteIDs   [256]int32       // the token for a byte on its own
	runeIDs   map[rune]int32   // the token for a character of several bytes; unused when byteLevel
	merges    map[uint64]merge // by pairKey
	words     map[string]int32 // with ignore_merges, the words that are taken whole
}

// merge joins two tokens into id. The lowest rank goes first.
type merge struct {
	rank uint32
	id   int32
}

func pairKey(left, right int32) uint64 { return uint64(uint32(left))<<32 | uint64(uint32(right)) }

// newBPE leaves indexWords and indexMerges to its caller, who can run them side by side.
func newBPE(spec *modelSpec, byteLevel bool) (*bpe, error) {
	m := &bpe{byteLevel: byteLevel}
	switch {
	case byteLevel:
		for b, r := range runeOfByte {
			m.byteIDs[b] = spec.Vocab.id([]byte(string(r)))
		}
	case spec.ByteFallback:
		m.indexCharacters(&spec.Vocab)
	default:
		return nil, unsupported("model", "BPE with neither a ByteLevel pre_tokenizer nor byte_fallback")
	}
	if err := m.checkBytes(spec); err != nil {
		return nil, err
	}
	return m, nil
}

// checkBytes refuses a model that could need its unknown token. A byte-level model without one may
// lack bytes, as SmolLM2 does; those are dropped from the text, as in the reference.
func (m *bpe) checkBytes(spec *modelSpec) error {
	if m.byteLevel && spec.UnkToken == "" {
		return nil
	}
	for b, id := range m.byteIDs {
		if inUTF8 := b < 0xc0 || 0xc2 <= b && b <= 0xf4; inUTF8 && id == noToken {
			return unsupported("model", fmt.Sprintf("BPE with no token for byte 0x%02X", b))
		}
	}
	return nil
}

func (m *bpe) indexCharacters(vocab *vocabulary) {
	for b := range m.byteIDs {
		m.byteIDs[b] = vocab.id(fmt.Appendf(nil, "<0x%02X>", b))
	}
	m.runeIDs = make(map[rune]int32)
	for text, id := range vocab.ids {
		switch r, size := utf8.DecodeRuneInString(text); {
		case len(text) == 1:
			m.byteIDs[text[0]] = id
		case size > 1 && size == len(text):
			m.runeIDs[r] = id
		}
	}
}

func (m *bpe) indexWords(vocab *vocabulary) {
	if !m.byteLevel {
		m.words = vocab.ids
		return
	}
	m.words = make(map[string]int32, len(vocab.ids))
	for _, word := range vocab.unspelled() {
		if word.text != "" {
			m.words[word.text] = word.id
		}
	}
}

func (m *bpe) indexMerges(vocab *vocabulary, merges *mergeList) error {
	m.merges = make(map[uint64]merge, merges.len())
	for rank := range merges.len() {
		first, second := merges.span(2*rank, 1), merges.span(2*rank+1, 1)
		left, right, joined := vocab.id(first), vocab.id(second), vocab.id(merges.span(2*rank, 2))
		if left == noToken || right == noToken || joined == noToken {
			return fmt.Errorf("model.merges[%d] is [%q %q], but model.vocab lacks a half or the whole", rank, first, second)
		}
		m.merges[pairKey(left, right)] = merge{rank: uint32(rank), id: joined}
	}
	return nil
}
