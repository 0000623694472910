package tokenizer

import (
	"math/rand/v2"
	"os"
	"runtime"
	"slices"
	"strings"
	"sync"
	"testing"
	"unicode/utf8"

	"golang.org/x/text/unicode/norm"
)

// mergeByDefinition is BPE at its plainest: join the leftmost pair of lowest rank until none is left.
func mergeByDefinition(m *bpe, word string) (ids []int32) {
	for i := range len(word) {
		if id := m.byteIDs[word[i]]; id != noToken {
			ids = append(ids, id)
		}
	}
	for {
		at, best := -1, merge{}
		for i := 1; i < len(ids); i++ {
			if found, ok := m.merges[pairKey(ids[i-1], ids[i])]; ok && (at < 0 || found.rank < best.rank) {
				at, best = i, found
			}
		}
		if at < 0 {
			return ids
		}
		ids = slices.Replace(ids, at-1, at+1, best.id)
	}
}

type mergeSpec [2]string

func modelOf(t *testing.T, letters []string, merges []mergeSpec) *bpe {
	var list mergeList
	for _, pair := range merges {
		letters = append(letters, pair[0]+pair[1])
		list.bytes = append(list.bytes, pair[0]+pair[1]...)
		list.ends = append(list.ends, len(list.bytes)-len(pair[1]), len(list.bytes))
	}
	var entries []entry
	for id, text := range letters {
		entries = append(entries, entry{text, int32(id)})
	}
	spec := modelSpec{Vocab: newVocabulary(entries)}
	m, err := newBPE(&spec, true)
	if err == nil {
		err = m.indexMerges(&spec.Vocab, &list)
	}
	if err != nil {
		t.Fatal(err)
	}
	return m
}

func checkWord(t *testing.T, m *bpe, word string) {
	t.Helper()
	got := (&merger{bpe: m}).appendWord([]int32{7}, word)
	if want := mergeByDefinition(m, word); got[0] != 7 || !slices.Equal(got[1:], want) {
		t.Fatalf("%q: got %v, want %v", word, got[1:], want)
	}
}

func TestWindowsGiveTheTokensOfTheWholeWord(t *testing.T) {
	for seed := range uint64(40) {
		rng := rand.New(rand.NewPCG(seed, 0))
		tokens := []string{"a", "b"}
		var merges []mergeSpec
		for range 40 {
			pair := mergeSpec{tokens[rng.IntN(len(tokens))], tokens[rng.IntN(len(tokens))]}
			if len(pair[0]+pair[1]) < 12 {
				merges, tokens = append(merges, pair), append(tokens, pair[0]+pair[1])
			}
		}
		rng.Shuffle(len(merges), func(i, j int) { merges[i], merges[j] = merges[j], merges[i] })
		var word strings.Builder
		for tokens = append(tokens, "?"); word.Len() < 3*windowBytes; { // "?" has no token
			word.WriteString(strings.Repeat(tokens[rng.IntN(len(tokens))], 1+rng.IntN(4)))
		}
		checkWord(t, modelOf(t, []string{"a", "b"}, merges), word.String())
	}
}

// Pairs rank from the right here, so each further letter changes every token back to the "a".
func TestWindowGoesBackAsFarAsAChangeReaches(t *testing.T) {
	letters := strings.Split("abcdefghijklmnopqrstuvwxyz", "")
	var merges []mergeSpec
	for i := len(letters) - 1; i > 0; i-- {
		merges = append(merges, mergeSpec{letters[i-1], letters[i]})
	}
	m := modelOf(t, letters, merges)
	for shift := range letters {
		checkWord(t, m, strings.Repeat("z", windowBytes-shift)+strings.Join(letters, ""))
	}
}

func TestLongRunsTakeLinearMemory(t *testing.T) {
	for _, kind := range kinds {
		tok := load(t, kind)
		for _, unit := range []string{"a", " ", "接"} {
			text := strings.Repeat(unit, 1<<17)
			var before, after runtime.MemStats
			runtime.ReadMemStats(&before)
			ids := tok.Encode(text, false)
			runtime.ReadMemStats(&after)
			if perByte := (after.TotalAlloc - before.TotalAlloc) / uint64(len(text)); perByte > 100 {
				t.Errorf("%s, %q: %d bytes allocated for each byte of text", kind, unit, perByte)
			}
			if tok.Decode(ids, false) != text {
				t.Errorf("%s, %q: the text does not come back", kind, unit)
			}
			if least := tok.MinTokens(text); least > len(ids) || least < len(text)/40 {
				t.Errorf("%s, %q: MinTokens = %d for %d tokens", kind, unit, least, len(ids))
			}
		}
	}
}

func TestTokenBytes(t *testing.T) {
	for kind, want := range map[string]string{"bytelevel": "the \U00020000", "fallback": " the \U00020000"} {
		tok := load(t, kind)
		var got []byte
		for _, id := range append(tok.Encode("the \U00020000", false), -1, int32(tok.Size())) {
			got = append(got, tok.TokenBytes(id)...)
		}
		if string(got) != want {
			t.Errorf("%s: got %q, want %q", kind, got, want)
		}
	}
}

func TestConcurrentUse(t *testing.T) {
	tok := load(t, "bytelevel")
	var group sync.WaitGroup
	for n := range 8 {
		group.Go(func() {
			text := strings.Repeat("the runner's baton, 接力棒 </s>", 50+n)
			if got := tok.Decode(tok.Encode(text, false), false); got != text {
				t.Errorf("got %q", got)
			}
		})
	}
	group.Wait()
}

func FuzzEncode(f *testing.F) {
	for _, seed := range []string{"", " a  b\n", "a\xff\xe6\x8e", "</s> <s", strings.Repeat("接\U0001f600é", 200)} {
		f.Add(seed)
	}
	byteLevel, fallback := load(f, "bytelevel"), load(f, "fallback")
	f.Fuzz(func(t *testing.T, text string) {
		for _, tok := range []*Tokenizer{byteLevel, fallback} {
			ids := tok.Encode(text, false)
			if least := tok.MinTokens(text); least > len(ids) {
				t.Errorf("MinTokens = %d for %d tokens", least, len(ids))
			}
			// SentencePiece loses its own space mark, and adds a space after each added token.
			lossless := utf8.ValidString(text) && (tok == byteLevel || !strings.ContainsAny(text, "▁<"))
			if got := tok.Decode(ids, false); !utf8.ValidString(got) || lossless && got != text {
				t.Errorf("decoded to %q", got)
			}
		}
	})
}

// FuzzSlowNFC holds the slow way to the library's answer, for texts that the library leaves whole.
func FuzzSlowNFC(f *testing.F) {
	for _, seed := range []string{"e\u0301\u0323 \u212b", "\u1112\u1161\u11ab\ud558\u11ab", "\u0301a\u0305\u0301", "\u0b47\u0301\u0b3e\u0f73"} {
		f.Add(seed)
	}
	f.Fuzz(func(t *testing.T, text string) {
		want := norm.NFC.String(text)
		if got := compose(decompose(text)); got != want && utf8.ValidString(text) && !strings.Contains(want, norm.GraphemeJoiner) {
			t.Errorf("got %+q, want %+q", got, want)
		}
	})
}

func BenchmarkEncode(b *testing.B) {
	code, err := os.ReadFile("merger.go")
	if err != nil {
		b.Fatal(err)
	}
	for _, kind := range kinds {
		tok := load(b, kind)
		for _, c := range []struct{ name, text string }{
			{"code", string(code)}, {"32MiB of a", strings.Repeat("a", 32<<20)}, {"32MiB of spaces", strings.Repeat(" ", 32<<20)},
		} {
			b.Run(kind+"/"+c.name, func(b *testing.B) {
				b.SetBytes(int64(len(c.text)))
				b.ReportAllocs()
				for b.Loop() {
					tok.Encode(c.text, true)
				}
			})
		}
	}
}
