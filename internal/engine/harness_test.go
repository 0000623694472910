package engine

import (
	"cmp"
	"context"
	"math/rand/v2"
	"net"
	"slices"
	"testing"
	"time"

	"go.uber.org/goleak"

	"baton/internal/device"
	"baton/internal/device/cpu"
	"baton/internal/model"
	"baton/internal/model/weights"
	"baton/internal/ranks"
	"baton/internal/testmodel"
	"baton/internal/transfer"
)

func TestMain(m *testing.M) { goleak.VerifyTestMain(m) }

// patience bounds waits that should be short. No timer of the engine ends within it.
const patience = 30 * time.Second

// setup describes an engine under test. The zero value is the reference: one thread and ample room.
type setup struct {
	model, kernels string
	dir            string       // of a model that has no name
	layout         model.Layout // see startRanks
	threads        int
	kvType         device.KVType
	windows        []int
	adjust         func(*Options)
}

func (s setup) with(adjust func(*Options)) setup {
	s.adjust = adjust
	return s
}

func (s setup) load(t *testing.T) (*model.Model, Options) {
	t.Helper()
	return s.loadRank(t, nil), s.options()
}

// loadRank loads the whole model if world is nil.
func (s setup) loadRank(t *testing.T, world *ranks.World) *model.Model {
	t.Helper()
	if s.dir == "" {
		s.dir = testmodel.Dir(t, cmp.Or(s.model, "llama"))
	}
	cfg := must(model.ReadConfig(s.dir))(t)
	set := must(weights.Open(s.dir))(t)
	defer func() { _ = set.Close() }()
	dev := must(cpu.New(cpu.Options{Kernels: s.kernels, Threads: max(s.threads, 1)}))(t)
	t.Cleanup(func() { _ = dev.Close() })
	if world == nil {
		return must(model.Load(dev, cfg, set))(t)
	}
	if err := cfg.CheckLayout(s.layout); err != nil {
		t.Fatal(err)
	}
	return must(model.LoadShard(dev, cfg, set, cfg.Shard(s.layout, world.Rank()), world.Peers(dev, false)))(t)
}

func (s setup) options() Options {
	options := Options{
		MaxBatchSize: 64, MaxNumTokens: 8192, ChunkedPrefill: true, BlockReuse: true, PartialReuse: true, CopyInUse: true,
		TokensPerBlock: 32, MaxCacheTokens: 1 << 14, TransferTimeout: 10 * time.Minute, KVType: s.kvType, MaxWindows: s.windows,
	}
	if s.adjust != nil {
		s.adjust(&options)
	}
	return options
}

// node is a running engine and the address of its transfers.
type node struct {
	*Engine
	address string
}

func (s setup) start(t *testing.T) node {
	t.Helper()
	e := must(New(s.startRanks(t)))(t)
	listener := must(net.Listen("tcp", "127.0.0.1:0"))(t)
	go e.ServeTransfers(listener)
	t.Cleanup(e.Close)
	return node{e, listener.Addr().String()}
}

// must unwraps a result, as in must(f())(t).
func must[T any](value T, err error) func(*testing.T) T {
	return func(t *testing.T) T {
		t.Helper()
		if err != nil {
			t.Fatal(err)
		}
		return value
	}
}

// request samples with log-probabilities, so that comparing tokens compares many bits.
func request(seed uint64, promptTokens, maxTokens int) Request {
	random := rand.New(rand.NewPCG(seed, 0))
	prompt := make([]int32, promptTokens)
	for i := range prompt {
		prompt[i] = random.Int32N(384)
	}
	how := device.Sampling{Temperature: float32(seed % 2), TopP: 1, Seed: seed, LogProbs: true, Alternatives: 3}
	if seed%4 == 3 {
		how.TopK, how.TopP = 40, 0.9
	}
	if seed%3 == 2 {
		how.MinP, how.Penalties = 0.01, device.Penalties{Repetition: 1.2, Presence: 0.3, Frequency: 0.1, From: 1}
	}
	return Request{Prompt: prompt, MaxTokens: maxTokens, Sampling: how}
}

// finish reads a stream to its end, and closes it. It returns the prompt's scores, and then each choice's tokens.
func finish(t *testing.T, s *Stream) []device.Token {
	t.Helper()
	defer s.Close()
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	choices := make([][]device.Token, len(s.choices))
	for {
		update, err := s.Next(ctx)
		if err != nil {
			t.Errorf("after %d tokens: %v; %+v", len(choices[0]), err, s.engine.Stats())
			return nil
		}
		for _, token := range update.Tokens {
			choices[token.Choice] = append(choices[token.Choice], token.Token)
		}
		if update.Done {
			return slices.Concat(s.PromptScores(), slices.Concat(choices...))
		}
	}
}

func (n node) submit(t *testing.T, r Request) *Stream {
	t.Helper()
	return must(n.Submit(r))(t)
}

func (n node) answer(t *testing.T, r Request) []device.Token {
	t.Helper()
	return finish(t, n.submit(t, r))
}

// hold runs the context leg of r, and returns its generation leg.
func (n node) hold(t *testing.T, r Request) Request {
	t.Helper()
	ticket := transfer.NewTicket()
	leg := r
	leg.HoldAs = &ticket
	s := n.submit(t, leg)
	if tokens := finish(t, s); len(tokens) != max(r.Choices, 1)+len(s.PromptScores()) {
		t.Fatalf("the context leg made %d tokens", len(tokens))
	}
	r.FetchFrom = &transfer.Handle{Address: n.address, Ticket: ticket}
	return r
}

func (n node) await(t *testing.T, what string, reached func(Stats) bool) {
	t.Helper()
	for deadline := time.Now().Add(patience); !reached(n.Stats()); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never %s: %+v", what, n.Stats())
		}
	}
}

func expectClean(t *testing.T, nodes ...node) {
	t.Helper()
	for _, n := range nodes {
		n.await(t, "clean", func(s Stats) bool { return s.PinnedBlocks+s.Holds+s.Running+s.Waiting == 0 })
	}
}

func expectHandedOver(t *testing.T, generation node) {
	t.Helper()
	if s := generation.Stats(); s.ReceivedBytes == 0 || s.Recomputed != 0 {
		t.Errorf("%d bytes received and %d hand-overs recomputed", s.ReceivedBytes, s.Recomputed)
	}
}

func expectSame(t *testing.T, what string, got, want []device.Token) {
	t.Helper()
	if slices.Equal(got, want) && len(want) > 0 {
		return
	}
	for i := range min(len(got), len(want)) {
		if got[i] != want[i] {
			t.Errorf("%s: token %d is %v %v, want %v %v", what, i, got[i].Candidate, got[i].Top(), want[i].Candidate, want[i].Top())
			return
		}
	}
	t.Errorf("%s: %d tokens, want %d", what, len(got), len(want))
}

// promptBytes is the KV that the token after a prompt sees, if each head is kept once.
func (n node) promptBytes(tokens int) (bytes int64) {
	whole := n.identity.Layout
	for layer := range whole.Layers {
		bytes += int64((tokens - whole.Window(layer).First(tokens)) * whole.WireBytesPerToken())
	}
	return bytes
}
