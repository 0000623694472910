package match

import (
	"slices"
	"strings"
)

// trie is a tree of spellings, laid out depth first so that a walk reads memory in order.
type trie []trieNode

type trieNode struct {
	token      int32 // that ends here, or -1
	after      int32 // the first node that is not below this one
	depth      int32 // of its parent
	label      byte
	characters uint8 // the most that a token here or below has
}

type spelling struct {
	bytes      string
	id         int32
	characters uint8
}

// newTrie sorts spellings. Tokens that are spelled alike get sibling nodes.
func newTrie(spellings []spelling) trie {
	slices.SortFunc(spellings, func(a, b spelling) int { return strings.Compare(a.bytes, b.bytes) })
	var t trie
	var path []int
	for _, s := range spellings {
		shared := 0
		for shared < min(len(path), len(s.bytes)-1) && t[path[shared]].label == s.bytes[shared] {
			shared++
		}
		for path = path[:shared]; len(path) < len(s.bytes); {
			t = append(t, trieNode{token: -1, depth: int32(len(path)), label: s.bytes[len(path)]})
			path = append(path, len(t)-1)
		}
		t[len(t)-1].token = s.id
		for _, i := range path {
			t[i].after, t[i].characters = int32(len(t)), max(t[i].characters, s.characters)
		}
	}
	return slices.Clip(t)
}

// walk appends the tokens that may follow from. It passes over those of up to known characters, where it can.
func (a *arena) walk(ids []int32, t trie, from term, known uint8) []int32 {
	path := a.path
	path[0] = from
	for i := 0; i < len(t); {
		n := &t[i]
		to := nothing
		if n.characters > known {
			state := path[n.depth]
			if to = a.rows[int(a.rowOf[state])+int(n.label)]; to == unknown {
				to = a.step(state, n.label)
			}
		}
		if to == nothing {
			i = int(n.after)
			continue
		}
		if path[n.depth+1] = to; n.token >= 0 {
			ids = append(ids, n.token)
		}
		i++
	}
	return ids
}
