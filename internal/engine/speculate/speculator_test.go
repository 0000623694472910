package speculate

import (
	"slices"
	"testing"

	"baton/internal/device"
	"baton/internal/model"
)

// stepOf is a step that has computed all but the last of tokens.
func stepOf(salt string, tokens ...int32) *Step {
	return &Step{
		Batch:     &model.Batch{Segments: []device.Segment{{Rows: len(tokens) - 1}}},
		Sequences: []Sequence{{Tokens: tokens, Kept: len(tokens) - 1, Salt: salt, Want: 3}},
	}
}

func TestNGramOptionsChooseTheMatch(t *testing.T) {
	text := []int32{1, 2, 10, 11, 12, 5, 1, 2, 20, 21, 22, 1, 2, 30, 31, 32, 2, 40, 5, 1, 2}
	edited := []int32{3, 4, 5, 1, 10, 11, 12, 6, 1, 20, 21, 22, 3, 4, 6, 1} // 5 has become 6
	for _, c := range []struct {
		options      NGramOptions
		tokens, want []int32
	}{
		{NGramOptions{MaxPattern: 2, UseOldest: true}, text, []int32{10, 11, 12}},
		{NGramOptions{MaxPattern: 2}, text, []int32{30, 31, 32}},
		{NGramOptions{MaxPattern: 1}, text, []int32{40, 5, 1}},
		{NGramOptions{MaxPattern: 3}, text, []int32{20, 21, 22}},
		{NGramOptions{MaxPattern: 2, KeepAll: true}, text, []int32{20, 21, 22}},
		{NGramOptions{MaxPattern: 2, KeepAll: true}, edited, []int32{10, 11, 12}},
		{NGramOptions{MaxPattern: 2}, edited, []int32{20, 21, 22}},
		{NGramOptions{MaxPattern: 2}, []int32{7, 8, 7}, []int32{8, 7, 8}},
		{NGramOptions{MaxPattern: 2}, []int32{7, 8, 9}, nil},
	} {
		step := stepOf("", c.tokens...)
		if NewNGram(c.options).Draft(step); !slices.Equal(step.Sequences[0].Draft, c.want) {
			t.Errorf("%+v drafts %v, want %v", c.options, step.Sequences[0].Draft, c.want)
		}
	}
}

func TestThePublicPoolKeepsSaltsApart(t *testing.T) {
	for _, public := range []bool{true, false} {
		for _, salt := range []string{"ours", "theirs"} {
			n, step := NewNGram(NGramOptions{MaxDraft: 3, MaxPattern: 2, Public: public}), stepOf(salt, 9, 1, 2)
			n.Draft(stepOf("ours", 1, 2, 3, 4, 5))
			var want []int32
			if public && salt == "ours" {
				want = []int32{3, 4, 5}
			}
			if n.Draft(step); !slices.Equal(step.Sequences[0].Draft, want) {
				t.Errorf("public %t, salt %s: got %v, want %v", public, salt, step.Sequences[0].Draft, want)
			}
		}
	}
}

func dense(int) float64 { return 1 }

func TestTheScheduleAndMaxConcurrencyBoundDrafts(t *testing.T) {
	s := New(Options{Drafter: &zeros{}, MaxDraft: 4, Schedule: map[int]int{8: 1, 4: 2}, MaxConcurrency: 9}, 2, dense)
	for running, want := range map[int]int{1: 4, 3: 4, 4: 2, 7: 2, 8: 1, 9: 1, 10: 0} {
		if got := s.Longest(running); got != want {
			t.Errorf("with %d running, drafts of %d, want %d", running, got, want)
		}
	}
}

// zeros is a simulated drafter that always expects token 0.
type zeros struct {
	NGram
	cost float64
}

func (z *zeros) Cost() float64 { return z.cost }

func (z *zeros) Draft(step *Step) {
	seq := &step.Sequences[0]
	seq.Draft, seq.Matched = append(seq.Draft, make([]int32, seq.Want)...), int(1-min(z.cost*100, 1))
}

func TestDraftsFollowAcceptanceAndBatchSize(t *testing.T) {
	for _, cost := range []float64{0, 0.1} {
		s, guess, tokens := New(Options{Drafter: &zeros{cost: cost}, MaxDraft: 3}, 2, dense), &Guess{}, []int32{0}
		// offered is the draft tokens of the last 100 of 600 steps.
		offered := func(token int32, running int) (total int) {
			for step := range 600 {
				tokens = append(tokens, token)
				if s.Draft(stepOf("", tokens...), []*Guess{guess}, running); step >= 500 {
					total += len(guess.Offer(len(tokens)))
				}
			}
			return total
		}
		if wrong, right := offered(1, 1), offered(0, 1); wrong > 1 || right != 300 {
			t.Errorf("cost %g: %d tokens while wrong, and %d once right again", cost, wrong, right)
		}
	}
	s, guess := New(Options{Drafter: &zeros{}, MaxDraft: 4}, 2, dense), &Guess{}
	if alone, crowded := guess.likely(3, s.breakEven(1), 4), guess.likely(3, s.breakEven(32), 4); alone != 3 || crowded != 0 {
		t.Errorf("a fair draft has %d tokens alone and %d in a batch of 32", alone, crowded)
	}
}

func TestRowsThatReadMoreExpertsNeedLikelierDrafts(t *testing.T) {
	halfInExperts := func(rows int) float64 { return float64(1 + rows) }
	s, guess := New(Options{Drafter: &zeros{}, MaxDraft: 4}, 2, halfInExperts), &Guess{}
	if fair, good := guess.likely(2, s.breakEven(1), 4), guess.likely(4, s.breakEven(1), 4); fair != 0 || good != 3 {
		t.Errorf("a short match gets %d rows and a long one %d, want 0 and 3", fair, good)
	}
}

func TestADraftFromElsewhereIsCutToTheVocabulary(t *testing.T) {
	s, guess := New(Options{Drafter: &zeros{}, MaxDraft: 3}, 10, dense), &Guess{}
	for _, draft := range [][]int32{{1, 2, 3, 4}, {1, 2, 3, -1}, {1, 2, 10}, {1, 2, -1}} {
		if s.Adopt(guess, 5, draft, 1); !slices.Equal(guess.Offer(5), draft[:len(draft)-1]) || guess.Offer(6) != nil {
			t.Errorf("%v is offered as %v", draft, guess.Offer(5))
		}
	}
}
