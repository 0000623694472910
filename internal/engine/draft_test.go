package engine

import (
	"fmt"
	"math/rand/v2"
	"slices"
	"testing"

	"baton/internal/device"
	"baton/internal/engine/speculate"
	"baton/internal/model"
	"baton/internal/testmodel"
)

// oracle is a simulated drafter that knows the answers, and spoils each token with some chance.
type oracle struct {
	texts  [][]int32
	wrong  float64
	random *rand.Rand
}

func newOracle(w workload, wrong float64) *oracle {
	o := &oracle{wrong: wrong, random: rand.New(rand.NewPCG(1, 2))}
	for i, r := range w.requests {
		answer := w.answers[i]
		if r.ScorePrompt {
			answer = answer[len(r.Prompt)-1:]
		}
		text := slices.Clone(r.Prompt)
		for _, token := range answer {
			if text = append(text, token.ID); len(text) == len(r.Prompt)+r.MaxTokens || slices.Contains(r.EndTokens, token.ID) {
				o.texts, text = append(o.texts, append(text, text...)), slices.Clone(r.Prompt) // it drafts on past the end
			}
		}
	}
	return o
}

func (*oracle) BlockBytes(device.CacheLayout) int64 { return 0 }
func (*oracle) Open(device.Cache, int) error        { return nil }
func (*oracle) Cost() float64                       { return 0 }

func (o *oracle) Draft(step *speculate.Step) {
	for i := range step.Sequences {
		seq := &step.Sequences[i]
		length := len(seq.Tokens)
		at := slices.IndexFunc(o.texts, func(text []int32) bool { return len(text) > length && slices.Equal(text[:length], seq.Tokens) })
		if at < 0 {
			continue
		}
		for _, token := range o.texts[at][length:min(length+seq.Want, len(o.texts[at]))] {
			if o.random.Float64() < o.wrong {
				token = (token + 1) % 384
			}
			seq.Draft = append(seq.Draft, token)
		}
	}
}

// drafting adds a drafter, whose drafts are all checked, to what s adjusts.
func (s setup) drafting(drafter speculate.Drafter, length int) setup {
	adjust := s.adjust
	return s.with(func(o *Options) {
		if o.Speculation = (speculate.Options{Drafter: drafter, MaxDraft: length, Fixed: true}); adjust != nil {
			adjust(o)
		}
	})
}

func (n node) drafts() (accepted, drafted int64) {
	s := n.Stats()
	for place := range s.Drafted {
		accepted, drafted = accepted+s.Accepted[place], drafted+s.Drafted[place]
	}
	return accepted, drafted
}

// draftWorkload has prompts of every length modulo 8, greedy and sampled, with penalties, choices,
// scores, a grammar, and end tokens that fall inside runs or are held back by min_tokens.
func draftWorkload(t *testing.T, base setup) (w workload) {
	alone := base.with(func(o *Options) { o.BlockReuse = false }).start(t)
	for seed := range 9 {
		r := request(uint64(seed), 5+seed, 22+seed)
		r.Choices, r.ScorePrompt = []int{1, 2, 1, 1}[seed%4], seed == 4
		switch seed {
		case 2, 7:
			r.EndTokens, r.MinTokens = []int32{alone.answer(t, r)[13].ID}, 16*(seed%2)
		case 8:
			r = structured(t, 3, `[a-f][g-z]{9}(ab|cd){2,5}`)
			r.MaxTokens = 30
		}
		w.requests, w.answers = append(w.requests, r), append(w.answers, alone.answer(t, r))
	}
	return w
}

func TestRightWrongAndHalfRightDraftsChangeNothing(t *testing.T) {
	chances := []float64{0.3, 0, 1}
	if testing.Short() {
		chances = chances[:1]
	}
	for _, windows := range [][]int{nil, {6, wide}} {
		base := setup{windows: windows}
		w := draftWorkload(t, base)
		for _, wrong := range chances {
			for _, c := range []struct{ block, draft, rows, cache int }{{1, 3, 512, 4096}, {4, 9, 512, 4096}, {8, 4, 16, 4096}, {4, 5, 512, 56}} {
				what := fmt.Sprintf("windows %v, wrong %g, %+v", windows, wrong, c)
				n := base.with(func(o *Options) {
					o.TokensPerBlock, o.MaxNumTokens, o.MaxCacheTokens = c.block, c.rows, c.cache
				}).drafting(newOracle(w, wrong), c.draft).start(t)
				w.check(t, what, n, nil)
				accepted, drafted := n.drafts()
				if drafted == 0 || wrong == 0 && accepted < drafted*9/10 || wrong == 1 && accepted > drafted/10 {
					t.Errorf("%s: %d of %d accepted", what, accepted, drafted)
				}
				if c.cache < 100 && n.Stats().Preemptions == 0 {
					t.Errorf("%s: nothing was preempted", what)
				}
			}
		}
	}
}

// The second prompt goes on where the first was given wrong drafts, so it reads those blocks from the cache.
func TestRejectedTokensAreNeverCached(t *testing.T) {
	plain := setup{}.with(func(o *Options) { o.BlockReuse = false }).start(t)
	r := request(0, 9, 18)
	w := workload{[]Request{r}, [][]device.Token{plain.answer(t, r)}}
	n := setup{}.with(func(o *Options) { o.TokensPerBlock = 4 }).drafting(newOracle(w, 0.5), 6).start(t)
	w.check(t, "first", n, nil)
	for _, token := range w.answers[0] {
		wrong := r
		wrong.Prompt = append(slices.Clone(r.Prompt), (token.ID+1)%384, 7)
		r.Prompt = append(r.Prompt, token.ID)
		expectSame(t, "after a rejected token", n.answer(t, wrong), plain.answer(t, wrong))
	}
	s := n.submit(t, r)
	if expectSame(t, "after the answer", finish(t, s), plain.answer(t, r)); s.CachedTokens() < len(r.Prompt)-4 {
		t.Errorf("only %d of %d tokens were cached", s.CachedTokens(), len(r.Prompt))
	}
}

func TestEveryDrafterGivesOneAnswerSplitAndHandedOver(t *testing.T) {
	base := setup{dir: testmodel.EightHeads(t, 2)}.with(func(o *Options) { o.TokensPerBlock = 4 })
	w, plain := draftWorkload(t, base), base.start(t)
	for name, c := range map[string]struct {
		drafter func() speculate.Drafter
		layout  model.Layout
	}{
		"oracle":      {func() speculate.Drafter { return newOracle(w, 0.3) }, model.Layout{Tensor: 2, Pipeline: 2, AttentionDP: true}},
		"DraftTarget": {func() speculate.Drafter { return speculate.NewDraftModel(base.loadRank(t, nil), 0.1) }, model.Layout{Tensor: 1, Pipeline: 2}},
		"NGram":       {publicNGram, model.Layout{Tensor: 2, Pipeline: 1}},
	} {
		t.Run(name, func(t *testing.T) {
			context, generation := base.drafting(c.drafter(), 4).start(t), base.split(c.layout).drafting(c.drafter(), 4).start(t)
			w.check(t, "handed over", generation, context.hold)
			w.check(t, "only generation drafts", generation, plain.hold)
			w.check(t, "aggregated", generation, nil)
			expectHandedOver(t, generation)
			if accepted, drafted := generation.drafts(); accepted == 0 || accepted == drafted {
				t.Errorf("%d of %d accepted", accepted, drafted)
			}
		})
	}
}

func publicNGram() speculate.Drafter {
	return speculate.NewNGram(speculate.NGramOptions{MaxDraft: 4, MaxPattern: 2, KeepAll: true, Public: true})
}

// A model that drafts for itself is always right when greedy, unless its own KV is wrong.
func TestADraftModelKeepsItsOwnKVRight(t *testing.T) {
	for _, name := range []string{"llama", "gemma3"} {
		base := setup{model: name}.with(func(o *Options) { o.TokensPerBlock = 4 })
		n := base.drafting(speculate.NewDraftModel(base.loadRank(t, nil), 0.1), 3).start(t)
		context := base.start(t)
		for _, length := range []int{7, 40, 41, 150} { // they begin alike
			n.answer(t, context.hold(t, request(0, length, 30)))
		}
		if accepted, drafted := n.drafts(); accepted != drafted || drafted < 80 {
			t.Errorf("%s: %d of %d accepted", name, accepted, drafted)
		}
	}
}

func TestADraftTravelsWithTheFirstToken(t *testing.T) {
	r := request(1, 20, 6)
	w := workload{[]Request{r}, [][]device.Token{setup{}.start(t).answer(t, r)}}
	context := setup{}.drafting(newOracle(w, 0), 4).start(t)
	mute, plain := setup{}.drafting(&oracle{}, 4).start(t), setup{}.start(t)
	for n, steps := range map[node]int64{mute: 1, plain: 5} {
		w.check(t, "handed over", n, context.hold)
		if expectHandedOver(t, n); n.Stats().Steps != steps {
			t.Errorf("%d steps, want %d", n.Stats().Steps, steps)
		}
	}
}

// copyCounter is a simulated drafter whose KV would follow the target's blocks.
type copyCounter struct {
	oracle
	copies, sequences int
}

func (c *copyCounter) Draft(step *speculate.Step) {
	c.copies, c.sequences = c.copies+len(step.Batch.Copies), len(step.Sequences)
}

// The second step has the rest of one prompt, and the copy for a choice of another request.
func TestADrafterHearsOfTheCopiesOfAnAbandonedStep(t *testing.T) {
	drafter, forking := &copyCounter{}, request(0, 5, 4)
	n, step := manual(t, setup{}.with(func(o *Options) { o.ChunkedPrefill, o.MaxNumTokens = false, 16 }).drafting(drafter, 2))
	forking.Choices = 2
	n.submit(t, forking)
	unwanted := n.submit(t, request(1, 16, 4))
	step()
	n.fillPipeline()
	unwanted.Close()
	if step(); drafter.copies != 1 || drafter.sequences != 0 {
		t.Errorf("the drafter saw %d copies and %d sequences, want 1 and 0", drafter.copies, drafter.sequences)
	}
}

func TestStepsWithDraftsAllocateNothing(t *testing.T) {
	for _, drafter := range []speculate.Drafter{
		publicNGram(),
		speculate.NewDraftModel(setup{}.loadRank(t, nil), 0.1),
	} {
		n, step := manual(t, setup{}.with(func(o *Options) { o.BlockReuse = false }).drafting(drafter, 4))
		var s *Stream
		advance := func() { step(); s.take() }
		for s = n.submit(t, request(0, 100, 200)); n.Stats().Running > 0; {
			advance()
		}
		s.Close()
		s = n.submit(t, request(0, 100, 200))
		_, before := n.drafts()
		allocations := testing.AllocsPerRun(30, advance)
		if _, drafted := n.drafts(); allocations != 0 || drafted == before {
			t.Errorf("%T: %g allocations in a step, %d tokens drafted", drafter, allocations, drafted-before)
		}
	}
}
