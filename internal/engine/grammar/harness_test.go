package grammar

import (
	"errors"
	"math/bits"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"testing"
)

// The small vocabulary has a token for each byte, whose id it is, then the special tokens, and then these.
var (
	smallSpecials = []string{"<|end|>", "<|channel|>", "<|call|>"}
	smallWords    = []string{
		`{"`, `":`, `":"`, `",`, `","`, `"}`, `"]`, `}}`, `},`, `[]`, `{}`, `, `, `: `, ` "`, "\n  ", ",\n", "  ", "    ", "\"\n",
		"true", "false", "null", "ab", "abc", "abab", "name", " the", "a\"", `\n`, `\"`, `\u`, `\\`, "00", "12", "123", "1.", ".5", "-1", "e+",
		"é", "éé", "日本", "😀", "a\xc3", "\xa9b", "\xe6\x97", "\xf0\x9f", "\u2028", "\xed\xa0", "a\xff", "a", "",
		"<f", "</", "</think>", "think", "><", ">{", "abcdefghijklmnopqrstuvwxyz",
	}
)

const (
	endToken     = 256
	channelToken = 257
	callToken    = 258
)

var smallEnds = []int32{endToken, callToken}

func smallEntries() (entries []Entry) {
	for b := range 256 {
		entries = append(entries, Entry{Bytes: string([]byte{byte(b)})})
	}
	for i, text := range slices.Concat(smallSpecials, smallWords) {
		entries = append(entries, Entry{Bytes: text, Special: i < len(smallSpecials)})
	}
	return entries
}

var (
	entries = smallEntries()
	small   = sync.OnceValue(func() *Compiler { return NewCompiler(smallEntries(), smallEnds) })
)

func compile(tb testing.TB, e *Expr) *Grammar {
	tb.Helper()
	g, err := small().Compile(tb.Context(), "whole", e)
	if err != nil {
		tb.Fatalf("%s: %v", e.text, err)
	}
	return g
}

func jsonOf(schema string) *Expr { return JSON("schema", []byte(schema)) }

// expectRefusal checks the place and a part of the message.
func expectRefusal(t *testing.T, e *Expr, field, says string) {
	t.Helper()
	_, err := small().Compile(t.Context(), "whole", e)
	if fault, ok := errors.AsType[*Error](err); !ok || !strings.HasPrefix(fault.Field, field) || !strings.Contains(fault.Message, says) {
		t.Errorf("%.200s: got %v, want %s: ...%s...", e.text, err, field, says)
	}
}

// reader asks one matcher about outputs in the small vocabulary.
type reader struct {
	*Matcher
	mask []uint64
}

func newReader(g *Grammar) reader {
	return reader{g.NewMatcher(0, []int32{endToken}), make([]uint64, (len(entries)+63)/64)}
}

func has(mask []uint64, id int32) bool { return mask[id/64]>>(id%64)&1 != 0 }

func (r reader) allows(past []int32, id int32) bool {
	r.Allow(r.mask, past)
	return has(r.mask, id)
}

// extend adds ids to past, if the masks allow each in turn.
func (r reader) extend(past, ids []int32) ([]int32, bool) {
	past = slices.Clip(past)
	for _, id := range ids {
		if !r.allows(past, id) {
			return nil, false
		}
		past = append(past, id)
	}
	return past, true
}

func (r reader) admits(text string) bool {
	_, ok := r.extend(nil, append(spell(text), endToken))
	return ok
}

// spell has a token for each byte, but for the special tokens.
func spell(text string) (ids []int32) {
	for text != "" {
		id := int32(text[0])
		if i := slices.IndexFunc(smallSpecials, func(s string) bool { return strings.HasPrefix(text, s) }); i >= 0 {
			id = endToken + int32(i)
		}
		ids, text = append(ids, id), text[len(entries[id].Bytes):]
	}
	return ids
}

func listed(mask []uint64) (ids []int32) {
	for i, word := range mask {
		for ; word != 0; word &= word - 1 {
			ids = append(ids, int32(64*i+bits.TrailingZeros64(word)))
		}
	}
	return ids
}

func textOf(ids []int32) string {
	var text strings.Builder
	for _, id := range ids {
		text.WriteString(entries[id].Bytes)
	}
	return text.String()
}

// wander draws allowed tokens, with a liking for those that close something. It says whether it came to the end.
func (r reader) wander(tb testing.TB, random *rand.Rand, most int) (ids []int32, finished bool) {
	tb.Helper()
	closers := []int32{endToken, '"', '}', ']', ','}
	for len(ids) < most {
		r.Allow(r.mask, ids)
		allowed := listed(r.mask)
		if err := r.Prepare(ids); err != nil || len(allowed) == 0 {
			if err != nil && strings.Contains(err.Error(), "too ambiguous") {
				return ids, false
			}
			tb.Fatalf("dead end after %q: %v", textOf(ids), err)
		}
		id := allowed[random.IntN(len(allowed))]
		if closer := closers[random.IntN(len(closers))]; has(r.mask, closer) {
			id = closer
		}
		if id == endToken {
			return ids, true
		}
		ids = append(ids, id)
	}
	return ids, false
}

// language is an Expr with texts that it admits, and texts that it does not.
type language struct {
	expr    *Expr
	yes, no []string
}

func (l language) check(t *testing.T) {
	t.Helper()
	r := newReader(compile(t, l.expr))
	for i, text := range slices.Concat(l.yes, l.no) {
		if want := i < len(l.yes); r.admits(text) != want {
			t.Errorf("%s: admits %q is %v", l.expr.text, text, !want)
		}
	}
}

func texts(list ...string) []string { return list }
