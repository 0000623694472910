package tokenizer

import (
	"encoding/json/jsontext"
	"encoding/json/v2"
	"strings"
	"unicode"
	"unicode/utf8"
)

// addedToken is a token that is found in the text whole, before words are split.
type addedToken struct {
	Content    string `json:"content"`
	SingleWord bool   `json:"single_word"` // only where no word character touches it
	LStrip     bool   `json:"lstrip"`      // takes the white space before it
	RStrip     bool   `json:"rstrip"`      // takes the white space after it
	Normalized bool   `json:"normalized"`  // looked for after normalizing, not before
	Special    bool   `json:"special"`     // decoding can skip it
}

// UnmarshalJSONFrom also accepts a bare string, the short form of a special token.
func (a *addedToken) UnmarshalJSONFrom(dec *jsontext.Decoder) error {
	if dec.PeekKind() == '"' {
		a.Special = true
		return json.UnmarshalDecode(dec, &a.Content)
	}
	type fields addedToken
	return json.UnmarshalDecode(dec, (*fields)(a))
}

// tokenMatcher finds added tokens, leftmost first and then longest. It is a trie over bytes.
type tokenMatcher struct {
	roots [256]*trieNode
}

type trieNode struct {
	labels   string // labels[i] leads to children[i]
	children []*trieNode
	token    *addedToken // the one that ends here, if any
	id       int32
}

func (n *trieNode) child(label byte) *trieNode {
	if i := strings.IndexByte(n.labels, label); i >= 0 {
		return n.children[i]
	}
	return nil
}

func (m *tokenMatcher) add(text string, id int32, token addedToken) {
	if text == "" {
		return
	}
	if m.roots[text[0]] == nil {
		m.roots[text[0]] = new(trieNode)
	}
	node := m.roots[text[0]]
	for i := 1; i < len(text); i++ {
		if node.child(text[i]) == nil {
			node.labels += text[i : i+1]
			node.children = append(node.children, new(trieNode))
		}
		node = node.child(text[i])
	}
	node.token, node.id = &token, id
}

// find returns the first token in text[from:] and its place, or nil.
func (m *tokenMatcher) find(text string, from int) (match *trieNode, start, end int) {
	for start = from; start < len(text); start++ {
		node := m.roots[text[start]]
		for next := start + 1; node != nil; next++ {
			if node.token != nil {
				match, end = node, next
			}
			if next == len(text) {
				break
			}
			node = node.child(text[next])
		}
		if match != nil {
			break
		}
	}
	return match, start, end
}

// split reports, in order, the tokens in s and the spans between them.
func (m *tokenMatcher) split(s span, added func(id int32), between func(span)) {
	done := 0
	for match, start, end := m.find(s.text, 0); match != nil; match, start, end = m.find(s.text, end) {
		if match.token.SingleWord && touchesWord(s.text[:start], s.text[end:]) {
			continue
		}
		if match.token.LStrip {
			start = done + len(strings.TrimRightFunc(s.text[done:start], unicode.IsSpace))
		}
		if match.token.RStrip {
			end = len(s.text) - len(strings.TrimLeftFunc(s.text[end:], unicode.IsSpace))
		}
		if done < start {
			between(s.slice(done, start))
		}
		added(match.id)
		done = end
	}
	if done < len(s.text) {
		between(s.slice(done, len(s.text)))
	}
}

// wordCharacters is \w as Unicode defines it.
var wordCharacters = []*unicode.RangeTable{
	unicode.L, unicode.Nl, unicode.Other_Alphabetic, unicode.M, unicode.Nd, unicode.Pc, unicode.Join_Control,
}

func touchesWord(before, after string) bool {
	left, _ := utf8.DecodeLastRuneInString(before)
	right, _ := utf8.DecodeRuneInString(after)
	return unicode.In(left, wordCharacters...) || unicode.In(right, wordCharacters...)
}
