package tokenizer

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"fmt"
	"strings"
	"unicode/utf8"
)

type modelSpec struct {
	Type         string      `json:"type"` // absent in old BPE files
	Vocab        vocabulary  `json:"vocab"`
	Merges       []mergeSpec `json:"merges"`
	Dropout      float64     `json:"dropout"`
	Prefix       string      `json:"continuing_subword_prefix"`
	Suffix       string      `json:"end_of_word_suffix"`
	UnkToken     string      `json:"unk_token"`
	ByteFallback bool        `json:"byte_fallback"`
	IgnoreMerges bool        `json:"ignore_merges"`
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

// vocabulary is the model's tokens, as the file spells them.
type vocabulary struct {
	ids  map[string]int32
	size int // the highest id, plus one
}

// maxTokens keeps a damaged id from sizing a table. Real vocabularies are under a tenth of it.
const maxTokens = 1 << 22

// UnmarshalJSONFrom passes over the list that a Unigram model has, so that check can name the model.
func (v *vocabulary) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() != '{' {
		return dec.SkipValue()
	}
	if err := json.UnmarshalDecode(dec, &v.ids); err != nil {
		return err
	}
	for text, id := range v.ids {
		if id < 0 || id >= maxTokens {
			return fmt.Errorf("token %q has id %d, want 0 to %d", text, id, maxTokens-1)
		}
		v.size = max(v.size, int(id)+1)
	}
	return nil
}

func (v *vocabulary) id(text string) int32 {
	if id, ok := v.ids[text]; ok {
		return id
	}
	return noToken
}

// mergeSpec is the two tokens of a merge.
type mergeSpec [2]string

// UnmarshalJSONFrom accepts both "a b" and ["a", "b"].
func (m *mergeSpec) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() != '"' {
		return json.UnmarshalDecode(dec, (*[2]string)(m))
	}
	both, err := dec.ReadToken()
	if err != nil {
		return err
	}
	m[0], m[1], _ = strings.Cut(both.String(), " ")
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

func newBPE(spec *modelSpec, byteLevel bool) (*bpe, error) {
	m := &bpe{byteLevel: byteLevel}
	switch {
	case byteLevel:
		for b, r := range runeOfByte {
			m.byteIDs[b] = spec.Vocab.id(string(r))
		}
	case spec.ByteFallback:
		m.indexCharacters(&spec.Vocab)
	default:
		return nil, unsupported("model", "BPE with neither a ByteLevel pre_tokenizer nor byte_fallback")
	}
	if err := m.checkBytes(spec); err != nil {
		return nil, err
	}
	if spec.IgnoreMerges {
		m.indexWords(&spec.Vocab)
	}
	return m, m.indexMerges(spec)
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
		m.byteIDs[b] = vocab.id(fmt.Sprintf("<0x%02X>", b))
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
	for text, id := range vocab.ids {
		if word, ok := fromByteAlphabet(text); ok {
			m.words[word] = id
		}
	}
}

func (m *bpe) indexMerges(spec *modelSpec) error {
	m.merges = make(map[uint64]merge, len(spec.Merges))
	for rank, pair := range spec.Merges {
		left, right, joined := spec.Vocab.id(pair[0]), spec.Vocab.id(pair[1]), spec.Vocab.id(pair[0]+pair[1])
		if left == noToken || right == noToken || joined == noToken {
			return fmt.Errorf("model.merges[%d] is %q, but model.vocab lacks a half or the whole", rank, pair)
		}
		m.merges[pairKey(left, right)] = merge{rank: uint32(rank), id: joined}
	}
	return nil
}
