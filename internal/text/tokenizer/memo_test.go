package tokenizer

import (
	"encoding/json/v2"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"testing"
)

func awkwardText(random *rand.Rand, bytes int) string {
	pieces := []string{"a", "the", "I", "Word", " ", " ", " ", " ", "  ", "\n", "\t", "'s", "'", "12345", ".", "/", "é", "e\u0301", "接", "</s>", "<s>"}
	var text strings.Builder
	for text.Len() < bytes {
		text.WriteString(pieces[random.IntN(len(pieces))])
	}
	return text.String()
}

func splitting(patterns ...string) edit {
	var steps []string
	for _, pattern := range patterns {
		quoted, _ := json.Marshal(pattern) // it cannot fail
		steps = append(steps, fmt.Sprintf(`{"type":"Split","pattern":{"Regex":%s},"behavior":"Isolated"},`, quoted))
	}
	return inTokenizer("pre_tokenizer", `{"type":"Sequence","pretokenizers":[`+strings.Join(steps, "")+`{"type":"ByteLevel","use_regex":false}]}`)
}

// words is what the pre-tokenizer makes of a text.
func (t *Tokenizer) words(text string, step int) (words []string) {
	if step == len(t.preTokenizer.steps) {
		return []string{text}
	}
	t.preTokenizer.steps[step].split(span{text: text}, new([]rune), func(part span) { words = append(words, t.words(part.text, step+1)...) })
	return words
}

func TestACutBetweenWordsChangesNoWord(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 0))
	for _, pattern := range wordPatterns {
		tok := load(t, "bytelevel", splitting(append(slices.Clone(otherPatterns), pattern)...))
		if !tok.preTokenizer.partsWords() {
			t.Fatalf("%s is not known", pattern)
		}
		for range 200 {
			left, right := awkwardText(random, 12)+"s", " s"+awkwardText(random, 12)
			if apart, whole := slices.Concat(tok.words(left, 0), tok.words(right, 0)), tok.words(left+right, 0); !slices.Equal(apart, whole) {
				t.Fatalf("%s gives %q apart, and %q together", pattern, apart, whole)
			}
		}
	}
	if load(t, "bytelevel", splitting(`\w+ \w+`, byteLevelWords)).preTokenizer.partsWords() {
		t.Error("a pattern that is not known is trusted")
	}
}

func TestRememberingGivesTheSameIDs(t *testing.T) {
	random := rand.New(rand.NewPCG(2, 0))
	for _, kind := range []string{"bytelevel", "fallback"} {
		plain := load(t, kind)
		remembering, text := plain.Remembering(20_000), ""
		for turn := range 12 {
			if text += strings.ReplaceAll(awkwardText(random, 1500), "<", []string{"<", "(", "("}[turn%3]); turn == 6 {
				text = "</s>" + text // what was first is so no longer
			}
			if !slices.Equal(remembering.Encode(text, turn%2 == 0), plain.Encode(text, turn%2 == 0)) {
				t.Fatalf("%s: turn %d has other ids", kind, turn)
			}
		}
		if m := remembering.memo; m.old == nil || m.youngTokens > m.maxHalf {
			t.Errorf("%s: nothing has aged, or %d tokens are kept", kind, m.youngTokens)
		}
	}
}

func TestANextTurnCostsOnlyItsNewText(t *testing.T) {
	tok, text := load(t, "bytelevel").Remembering(1<<20), strings.ReplaceAll(awkwardText(rand.New(rand.NewPCG(3, 0)), 50_000), "<", "")
	tok.Encode(text, false)
	before := tok.memo.youngTokens
	if tok.Encode(text+" and more", false); tok.memo.youngTokens-before > 2*pieceBytes {
		t.Errorf("%d of %d tokens were made again", tok.memo.youngTokens-before, before)
	}
}
