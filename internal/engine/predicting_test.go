package engine

import (
	"bytes"
	"fmt"
	"log/slog"
	"math"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync"
	"testing"

	"baton/internal/device"
	"baton/internal/engine/speculate"
	"baton/internal/model"
	"baton/internal/model/weights"
	"baton/internal/testmodel"
)

var predictors = []string{"mtp_two", "eagle3", "mtp", "eagle3_speculators", "eagle3_normed", "eagle3_pickled"}

// predicting is a setup whose engines draft with one of the predictors.
type predicting struct {
	setup
	name    string
	drafter testmodel.Drafter
}

func newPredicting(t *testing.T, name string) predicting {
	p := predicting{name: name, drafter: testmodel.ReadDrafter(t, name)}
	if p.dir = testmodel.Dir(t, p.drafter.Target); p.isMTP() {
		p.dir = p.drafter.Dir
	}
	return p
}

func (p predicting) isMTP() bool { return strings.HasPrefix(p.name, "mtp") }

func (p predicting) loadPredictor(t *testing.T, m *model.Model) *model.Predictor {
	path := weights.OrTorchFile(p.drafter.Dir)
	set, own := must(weights.Open(p.dir))(t), must(weights.Open(path))(t)
	defer func() { _, _ = set.Close(), own.Close() }()
	if p.isMTP() {
		return must(model.LoadMTP(m, set, 3))(t)
	}
	eagle := must(model.ParseEagle3(must(os.ReadFile(filepath.Join(p.drafter.Dir, "config.json")))(t), m.Config, nil))(t)
	return must(eagle.Load(m, own, set, must(weights.ReadIntegers(path, "d2t", eagle.Config.Vocabulary))(t)))(t)
}

// startWatched starts an engine whose first draft token is often the next of answer, so that steps keep several rows.
func (p predicting) startWatched(t *testing.T, layout model.Layout, tokensPerBlock int, answer []int32) (node, *watched) {
	m, options := p.split(layout).with(func(o *Options) {
		if o.TokensPerBlock, o.MaxNumTokens = tokensPerBlock, 50; p.adjust != nil {
			p.adjust(o)
		}
	}).startRanks(t)
	w := &watched{Predictor: p.loadPredictor(t, m), guesses: map[[2]int]device.Token{}}
	options.Speculation = speculate.Options{Drafter: prompted{speculate.NewPredicting(w, p.name), answer}, MaxDraft: 3, Fixed: true}
	e, listener := must(New(m, options))(t), must(net.Listen("tcp", "127.0.0.1:0"))(t)
	go e.ServeTransfers(listener)
	t.Cleanup(e.Close)
	return node{e, listener.Addr().String()}, w
}

// prompted makes some of a random predictor's drafts right.
type prompted struct {
	*speculate.Predicting
	answer []int32 // with its prompt
}

func (p prompted) Draft(step *speculate.Step) {
	p.Predicting.Draft(step)
	for _, seq := range step.Sequences {
		if length := len(seq.Tokens); length%3 == 0 && length < len(p.answer) && len(seq.Draft) > 0 {
			seq.Draft[0] = p.answer[length]
		}
	}
}

// watched notes a predictor's log-probabilities for a lone sequence, by its length and the depth of the guess.
type watched struct {
	*model.Predictor
	mu      sync.Mutex
	guesses map[[2]int]device.Token
	at      [2]int
}

func (w *watched) Follow(b *model.Batch, rows []int32, cache device.Cache, out []device.Token) {
	w.at = [2]int{int(b.Positions[len(rows)-1]) + 2, 0}
	w.watch(b, out, func() { w.Predictor.Follow(b, rows, cache, out) })
}

func (w *watched) Extend(depth int, b *model.Batch, rows []int32, cache device.Cache, out []device.Token) {
	w.at[1] = depth
	w.watch(b, out, func() { w.Predictor.Extend(depth, b, rows, cache, out) })
}

func (w *watched) watch(b *model.Batch, out []device.Token, run func()) {
	for i := range b.Sampling {
		b.Sampling[i].LogProbs, b.Sampling[i].Alternatives = true, device.MaxAlternatives
	}
	if run(); len(out) == 1 {
		w.mu.Lock()
		defer w.mu.Unlock()
		w.guesses[w.at] = out[0]
	}
}

func (w *watched) take() map[[2]int]device.Token {
	w.mu.Lock()
	defer w.mu.Unlock()
	taken := w.guesses
	w.guesses = map[[2]int]device.Token{}
	return taken
}

// expectNearPyTorch allows for the rounding of the KV cache, which may break a tie the other way.
// Accepted drafts leave some lengths without guesses.
func expectNearPyTorch(t *testing.T, guesses map[[2]int]device.Token, drafts []testmodel.Draft) {
	t.Helper()
	compared, partedAt := 0, 0
	for _, want := range drafts {
		got, made := guesses[[2]int{want.Length, want.Depth}]
		if !made || want.Length == partedAt {
			continue
		}
		largest := 0.0
		for i, id := range want.IDs {
			at := max(slices.IndexFunc(got.Top(), func(c device.Candidate) bool { return c.ID == id }), 0)
			largest = max(largest, math.Abs(float64(got.Top()[at].LogProb)-want.Logprobs[i]))
		}
		if got.ID != want.Token && want.Logprobs[0]-want.Logprobs[1] < 0.02 {
			partedAt = want.Length
		}
		if compared++; largest > 0.06 || got.ID != want.Token && want.Length != partedAt {
			t.Errorf("at length %d and depth %d the guess is %d, PyTorch's is %d, and log-probabilities differ by %g", want.Length, want.Depth, got.ID, want.Token, largest)
		}
	}
	if compared < len(drafts)/2 {
		t.Errorf("only %d of %d guesses were made", compared, len(drafts))
	}
}

func expectSameGuesses(t *testing.T, what string, got, want map[[2]int]device.Token) {
	t.Helper()
	compared := 0
	for at, guess := range got {
		if other, made := want[at]; made && other != guess {
			t.Fatalf("%s: at length and depth %v the guess is %v, want %v", what, at, guess.Top(), other.Top())
		} else if made {
			compared++
		}
	}
	if compared < len(want)/2 {
		t.Errorf("%s: only %d of %d guesses were made", what, compared, len(want))
	}
}

func TestPredictorsGuessAsPyTorchDoesAloneCachedSplitAndHandedOver(t *testing.T) {
	for _, name := range predictors {
		t.Run(name, func(t *testing.T) {
			p := newPredicting(t, name)
			p.kernels = "portable" // other sets may round activations, and so choose other experts
			recording := testmodel.Reference(t, p.drafter.Target)
			r, all := request(0, 1, 16), slices.Concat(recording.Prompt, recording.Greedy)
			r.Prompt = recording.Prompt
			plain := p.start(t).answer(t, r)

			alone, w := p.startWatched(t, model.Whole, 32, all)
			expectSame(t, "alone", alone.answer(t, r), plain)
			want := w.take()
			if expectNearPyTorch(t, want, p.drafter.Drafts); alone.Stats().Accepted[0] == 0 {
				t.Error("no draft was accepted")
			}
			expectSame(t, "cached", alone.answer(t, r), plain)
			if expectSameGuesses(t, "cached", w.take(), want); alone.Stats().CachedTokens == 0 {
				t.Error("nothing was cached")
			}

			context, sender := p.startWatched(t, model.Layout{Tensor: 2, Pipeline: 2}, 8, all)
			generation, w := p.startWatched(t, model.Layout{Tensor: 2, Pipeline: 1, AttentionDP: true}, 16, all)
			expectSame(t, "handed over", generation.answer(t, context.hold(t, r)), plain)
			travelling := sender.take()
			if expectSameGuesses(t, "the first draft", want, travelling); len(travelling) != 3 {
				t.Errorf("the context worker drafted %d tokens, want 3", len(travelling))
			}
			expectSameGuesses(t, "handed over", w.take(), want)
			expectHandedOver(t, generation)
			expectClean(t, alone, context, generation)
		})
	}
}

// The requests are greedy and sampled, with several choices, and come with the predictor's KV, without it, or not at all.
func TestPredictorsChangeNoAnswer(t *testing.T) {
	for _, name := range predictors[:2] {
		t.Run(name, func(t *testing.T) {
			p := newPredicting(t, name)
			plain, w := p.start(t), workload{}
			for seed, length := range []int{1, 8, 33, 70} {
				r := request(uint64(seed), length, 12)
				r.Choices = 1 + seed%2
				w.requests, w.answers = append(w.requests, r), append(w.answers, plain.answer(t, r))
			}
			context, _ := p.startWatched(t, model.Whole, 4, nil)
			for i, sender := range []node{plain, context} {
				generation, _ := p.startWatched(t, model.Layout{Tensor: 1, Pipeline: 1 + i}, 8, nil)
				w.check(t, fmt.Sprint("from sender ", i), generation, sender.hold)
				w.check(t, fmt.Sprint("cached from sender ", i), generation, nil)
				if expectHandedOver(t, generation); generation.Stats().Drafted[2] == 0 {
					t.Error("nothing was drafted")
				}
			}
			receiver := p.start(t)
			w.check(t, "to a worker that does not draft", receiver, context.hold)
			expectHandedOver(t, receiver)
		})
	}
}

// The predictor's blocks follow the first cache group, which here has a window too.
func TestAPredictorFollowsAWindowInASmallCache(t *testing.T) {
	p := newPredicting(t, "mtp_two")
	p.windows = []int{6}
	plain, w := p.start(t), workload{}
	for seed, length := range []int{1, 3, 4, 21} {
		r := request(uint64(seed), length, 16)
		r.Choices = 1 + seed%2
		w.requests, w.answers = append(w.requests, r), append(w.answers, plain.answer(t, r))
	}
	context, _ := p.startWatched(t, model.Whole, 4, nil)
	p.adjust = func(o *Options) { o.MaxCacheTokens = 40 }
	generation, _ := p.startWatched(t, model.Whole, 2, nil)
	w.check(t, "handed over", generation, context.hold)
	w.check(t, "aggregated", generation, nil)
	if expectHandedOver(t, generation); generation.Stats().Drafted[2] == 0 {
		t.Error("nothing was drafted")
	}
}

// A preempted sequence loses the predictor's KV with the target's, and makes both again.
func TestAPredictorChangesNoAnswerUnderPreemption(t *testing.T) {
	for _, name := range predictors[:2] {
		p := newPredicting(t, name)
		plain := p.start(t)
		for _, reuse := range []bool{true, false} {
			m, options := p.load(t)
			options.TokensPerBlock, options.MaxCacheTokens, options.BlockReuse = 4, 64, reuse
			options.Speculation = speculate.Options{Drafter: speculate.NewPredicting(p.loadPredictor(t, m), name), MaxDraft: 3, Fixed: true}
			cramped := node{Engine: must(newEngine(m, options))(t)}
			expectPreemptedSame(t, cramped, plain, 40)
			if cramped.Stats().Drafted[2] == 0 {
				t.Errorf("%s: nothing was drafted", name)
			}
		}
	}
}

// What earlier requests have left in the blocks must not show where the prompt came without the predictor's KV.
func TestAPredictorPassesOverKVThatItNeverGot(t *testing.T) {
	p, r := newPredicting(t, "mtp_two"), request(0, 45, 8)
	var logged bytes.Buffer
	log := slog.New(slog.NewTextHandler(&logged, &slog.HandlerOptions{Level: slog.LevelWarn}))
	p.adjust = func(o *Options) { o.BlockReuse, o.MaxCacheTokens, o.Log = false, 64, log }
	context := p.start(t)
	generation, w := p.startWatched(t, model.Whole, 8, nil)
	generation.answer(t, context.hold(t, r))
	fresh := w.take()
	generation.answer(t, request(2, 55, 8))
	w.take()
	generation.answer(t, context.hold(t, r))
	expectSameGuesses(t, "in used blocks", w.take(), fresh)
	if expectHandedOver(t, generation); len(fresh) == 0 {
		t.Error("nothing was guessed")
	}
	if strings.Count(logged.String(), "without the drafter's KV") != 1 {
		t.Errorf("want one warning, got %q", &logged)
	}
}

func TestPredictingAllocatesNothing(t *testing.T) {
	for _, name := range predictors[:2] {
		p := newPredicting(t, name)
		m, options := p.load(t)
		options.BlockReuse = false
		options.Speculation = speculate.Options{Drafter: speculate.NewPredicting(p.loadPredictor(t, m), name), MaxDraft: 3, Fixed: true}
		n := node{Engine: must(newEngine(m, options))(t)}
		t.Cleanup(n.Close)
		s := n.submit(t, request(0, 40, 40))
		advance := func() {
			n.step()
			s.take()
		}
		for advance(); n.Stats().Running > 0; { // buffers reach their sizes
			advance()
		}
		s = n.submit(t, request(0, 40, 40))
		if allocations := testing.AllocsPerRun(20, advance); allocations != 0 || n.Stats().Running == 0 {
			t.Errorf("%s: %g allocations in a step; %+v", name, allocations, n.Stats())
		}
	}
}
