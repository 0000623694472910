package match

import (
	"slices"
	"strings"
	"unicode/utf8"

	"baton/internal/engine/grammar/automaton"
)

// Token is one entry of a vocabulary.
type Token struct {
	Bytes   string
	Special bool // it is no text: a grammar admits it only as the token that it is
}

// Vocabulary is a model's tokens, arranged for making masks. It never changes.
//
// Most tokens are plain: they could stand in a JSON string as they are. Wherever any plain
// text may come, they are all admitted at once, and only the few others are tried.
type Vocabulary struct {
	tokens       []Token
	plain, other trie
	plainUpTo    [][]uint64 // by number of characters, the mask of the plain tokens that have no more
	single       byteSet    // the bytes that are tokens by themselves
	longest      int        // of all spellings, in bytes
}

// maxPlain is the most characters that a plain token has.
const maxPlain = 255

// marker begins the spelling of a token as such. No UTF-8 has this byte.
const marker = 0xff

// plainCharacters leave out, besides what JSON escapes, what patterns and grammars often treat as controls.
var plainCharacters = []automaton.Range{{Lo: ' ', Hi: '!'}, {Lo: '#', Hi: '['}, {Lo: ']', Hi: '~'},
	{Lo: 0xa0, Hi: 0x2027}, {Lo: 0x202a, Hi: automaton.FirstSurrogate - 1}, {Lo: automaton.LastSurrogate + 1, Hi: utf8.MaxRune}}

// NewVocabulary keeps tokens, which are listed by id. Those of ends are special, and in no mask unless a grammar names them.
func NewVocabulary(tokens []Token, ends []int32) *Vocabulary {
	v := &Vocabulary{tokens: tokens}
	var plain, other []spelling
	for i, token := range tokens {
		s := spelling{bytes: token.Bytes, id: int32(i)}
		switch s.characters = plainLength(token.Bytes); {
		case slices.Contains(ends, s.id):
			continue
		case token.Special:
			other = append(other, spelling{bytes: markedSpelling(s.id), id: s.id, characters: maxPlain})
			continue
		case token.Bytes == "" || strings.IndexByte(token.Bytes, marker) >= 0:
			tokens[i] = Token{}
			continue
		case s.characters > 0:
			plain = append(plain, s)
		default:
			s.characters = maxPlain
			other = append(other, s)
		}
		if v.longest = max(v.longest, len(token.Bytes)); len(token.Bytes) == 1 {
			v.single.add(token.Bytes[0], token.Bytes[0])
		}
	}
	v.longest = max(v.longest, len(markedSpelling(0)))
	v.plain, v.other = newTrie(plain), newTrie(other)
	v.maskPlain(plain)
	return v
}

// Words is the length of a mask. Token id is bit id%64 of word id/64.
func (v *Vocabulary) Words() int { return (len(v.tokens) + 63) / 64 }

func (v *Vocabulary) maskPlain(plain []spelling) {
	v.plainUpTo = [][]uint64{make([]uint64, v.Words())}
	for _, s := range plain {
		for len(v.plainUpTo) <= int(s.characters) {
			v.plainUpTo = append(v.plainUpTo, make([]uint64, v.Words()))
		}
		set(v.plainUpTo[s.characters], s.id)
	}
	for length := 1; length < len(v.plainUpTo); length++ {
		for i, word := range v.plainUpTo[length-1] {
			v.plainUpTo[length][i] |= word
		}
	}
}

func set(mask []uint64, id int32) { mask[id>>6] |= 1 << (id & 63) }

func markedSpelling(id int32) string {
	return string([]byte{marker, byte(id >> 16), byte(id >> 8), byte(id)})
}

// plainLength counts a plain token's characters, of which the last may be unfinished. It is 0 for any other token.
func plainLength(text string) uint8 {
	length := 0
	for ; text != ""; length++ {
		r, size := utf8.DecodeRuneInString(text)
		switch {
		case !utf8.FullRuneInString(text): // some plain character begins with any such bytes
			size = len(text)
		case r == utf8.RuneError && size == 1, !touchesPlain(automaton.Range{Lo: r, Hi: r}):
			return 0
		}
		text = text[size:]
	}
	if length > maxPlain {
		return 0
	}
	return uint8(length)
}

func touchesPlain(r automaton.Range) bool {
	return slices.ContainsFunc(plainCharacters, func(p automaton.Range) bool { return p.Lo <= r.Hi && r.Lo <= p.Hi })
}
