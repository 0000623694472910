package engine

import (
	"errors"
	"regexp"
	"slices"
	"strings"
	"testing"

	"baton/internal/device"
	"baton/internal/engine/grammar"
	"baton/internal/model"
	"baton/internal/testmodel"
)

// structured is a request for what a pattern matches, where the tokens from 1 are the letters and 0 is the end.
func structured(t *testing.T, seed uint64, pattern string) Request {
	entries := make([]grammar.Entry, 27)
	for i := range entries[1:] {
		entries[1+i].Bytes = string(rune('a' + i))
	}
	r := request(seed, 20, 100)
	r.EndTokens, r.Choices = []int32{0}, 3
	compiled := must(grammar.NewCompiler(entries, r.EndTokens).Compile(t.Context(), "format", grammar.Regex("format", pattern)))(t)
	r.Structure = &Structure{Grammar: compiled, Ends: r.EndTokens, Field: "format"}
	return r
}

// letters has a full stop for each end token.
func letters(tokens []device.Token) string {
	var text strings.Builder
	for _, token := range tokens {
		text.WriteByte(".abcdefghijklmnopqrstuvwxyz?"[min(token.ID, 27)])
	}
	return text.String()
}

// F6: the output is constrained, handed over, and preempted on the generation worker. The grammar
// takes the first token once, and the output is valid and the reference's, in every parallel layout.
func TestF6_AGrammarHoldsAcrossHandOverPreemptionAndRanks(t *testing.T) {
	const pattern = `[a-f][g-z]{14}(ab|cd){2,5}`
	valid, base := regexp.MustCompile(`^(`+pattern+`\.){3}$`), setup{dir: testmodel.EightHeads(t, 2)}
	r := structured(t, 3, pattern)
	r.MaxTokens = 30
	want := base.start(t).answer(t, r)
	if !valid.MatchString(letters(want)) {
		t.Errorf("the choices are %s", letters(want))
	}
	for _, layout := range []model.Layout{{}, {Tensor: 2, Pipeline: 2}, {Tensor: 2, Pipeline: 1, AttentionDP: true}} {
		context := base.split(layout).start(t)
		generation := base.split(layout).with(func(o *Options) { o.TokensPerBlock, o.MaxCacheTokens = 4, 52 }).start(t)
		expectSame(t, describe(layout), generation.answer(t, context.hold(t, r)), want)
		if expectHandedOver(t, generation); generation.Stats().Preemptions == 0 {
			t.Errorf("%s: nothing was preempted", describe(layout))
		}
		expectClean(t, context, generation)
	}
}

func TestMinTokensHoldsUnlessTheGrammarIsComplete(t *testing.T) {
	n := setup{}.start(t)
	for pattern, want := range map[string]string{"a{1,9}": "aaaaa.", "a{1,3}": "aaa."} {
		r := structured(t, 0, pattern)
		r.Choices, r.MinTokens, r.Sampling.Bias = 1, 5, []device.Bias{{ID: 0, Value: 100}}
		if got := letters(n.answer(t, r)); got != want {
			t.Errorf("%s gives %s, want %s", pattern, got, want)
		}
	}
}

func TestAResumedOutputGoesOnInItsGrammarOrFails(t *testing.T) {
	n, r := setup{}.start(t), structured(t, 1, "[a-m]{4}[n-z]{4}")
	r.Choices = 1
	want := n.answer(t, r)
	r.Resume = []Replay{{IDs: []int32{want[0].ID, want[1].ID, want[2].ID}}}
	expectSame(t, "resumed", n.answer(t, r), want[3:])

	r.Resume = []Replay{{IDs: slices.Repeat([]int32{26}, 2)}}
	s := n.submit(t, r)
	_, err := s.Next(t.Context())
	if refusal, ok := errors.AsType[*RequestError](err); !ok || refusal.Field != "format" {
		t.Errorf("got %v", err)
	}
	s.Close()
	expectClean(t, n)
}
