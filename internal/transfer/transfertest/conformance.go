package transfertest

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"baton/internal/device"
	"baton/internal/transfer"
)

// Run holds a backend to the whole protocol, and to its failure cases. It calls open once for
// the context workers and once for the generation workers; open's test closes the backends.
func Run(t *testing.T, open func(*testing.T) transfer.Backend) {
	s := suite{context: Setup{Settings: transfer.Settings{Backend: open(t)}}, generation: Setup{Settings: transfer.Settings{Backend: open(t)}}}
	s.transport = transfer.TCP
	if transport := s.context.Settings.Backend.Transport; transport != nil {
		s.transport = transport.Name()
	}
	t.Run("OnlyWhatIsLackingMoves", s.onlyWhatIsLackingMoves)
	t.Run("WindowsAndLatentsMoveNoMoreThanIsNeeded", s.windowsAndLatentsMoveNoMore)
	t.Run("ALargePromptTakesSeveralLanes", s.aLargePromptTakesSeveralLanes)
	t.Run("MaxTokensInBufferBoundsWhatIsStaged", s.maxTokensInBufferBoundsWhatIsStaged)
	t.Run("MaxTokensInBufferIsSharedByAllHandOvers", s.maxTokensInBufferIsShared)
	t.Run("ManyReceiversAtOnce", s.manyReceiversAtOnce)
	t.Run("LayersMoveWhilePrefillRuns", s.layersMoveWhilePrefillRuns)
	t.Run("A4_LateBytesLandNowhere", s.lateBytesLandNowhere)
	t.Run("C2_EitherSideMayRestart", s.eitherSideMayRestart)
	t.Run("D1_AnEndedHoldGivesNothing", s.anEndedHoldGivesNothing)
	t.Run("D2_DamageIsNoticed", s.damageIsNoticed)
	t.Run("D3_D4_AMismatchIsRefusedBeforeAnyKVMoves", s.aMismatchIsRefused)
	t.Run("D5_EveryRankGetsExactlyItsShard", s.everyRankGetsItsShard)
}

type suite struct {
	context, generation Setup
	transport           string
}

// both changes the two sides alike.
func (s suite) both(change func(*Setup)) suite {
	change(&s.context)
	change(&s.generation)
	return s
}

func (s suite) start(t *testing.T) (from, to *Worker) {
	t.Helper()
	return s.context.Start(t), s.generation.Start(t)
}

// handOver checks that exactly the lacking positions within each window arrive, each byte once and by the suite's transport.
func (s suite) handOver(t *testing.T, from, to *Worker, seed uint64, lacking transfer.Range) {
	t.Helper()
	from.Fill(seed, transfer.Range{To: lacking.To})
	to.Fill(^seed, transfer.Range{To: to.Tokens})
	h, before := from.Hold(lacking.To), to.Written.Load()
	result, moved, err := to.Fetch(t.Context(), h.Handle, lacking.From)
	check(t, err)
	check(t, <-h.Ended)
	var want int64
	for layer := range to.Identity.Layout.Layers {
		first := max(lacking.From, to.Identity.Layout.Window(layer).First(lacking.To))
		to.expectLayer(^seed, layer, transfer.Range{To: first})
		want += to.expectLayer(seed, layer, transfer.Range{From: first, To: lacking.To})
	}
	if moved[s.transport] != want || moved.Total() != want || to.Written.Load()-before != want {
		t.Errorf("%v moved and %d bytes were written, want %d by %s", moved, to.Written.Load()-before, want, s.transport)
	}
	if len(result.First) != 1 || int(result.First[0].ID) != lacking.To {
		t.Errorf("the result is %+v", result)
	}
	to.Expect(^seed, transfer.Range{From: lacking.To, To: to.Tokens})
}

// fetchBeside starts a fetch, and yields its error.
func fetchBeside(ctx context.Context, to *Worker, h *Hold) <-chan error {
	done := make(chan error, 1)
	go func() {
		_, _, err := to.Fetch(ctx, h.Handle, 0)
		done <- err
	}()
	return done
}

// freeze stops a sender in its next read, until thaw is called or the test ends.
func freeze(t *testing.T, w *Worker) (frozen <-chan struct{}, thaw func()) {
	reached, thawed := make(chan struct{}), make(chan struct{})
	reach := sync.OnceFunc(func() { close(reached) })
	w.OnRead.Store(new(func([]byte) {
		reach()
		<-thawed
	}))
	thaw = sync.OnceFunc(func() { close(thawed) })
	t.Cleanup(thaw)
	return reached, thaw
}

func await(t *testing.T, what string, reached func() bool) {
	t.Helper()
	for deadline := time.Now().Add(30 * time.Second); !reached(); time.Sleep(time.Millisecond) {
		if time.Now().After(deadline) {
			t.Fatalf("never: %s", what)
		}
	}
}

func (s suite) onlyWhatIsLackingMoves(t *testing.T) {
	for _, sizes := range [][2]int{{8, 8}, {1, 64}, {32, 4}} {
		s.context.Identity.Layout.TokensPerBlock, s.generation.Identity.Layout.TokensPerBlock = sizes[0], sizes[1]
		from, to := s.start(t)
		for seed, lacking := range []transfer.Range{{To: 1}, {To: 128}, {From: 64, To: 101}, {From: 64, To: 64}, {From: 7, To: 9}} {
			s.handOver(t, from, to, uint64(seed), lacking)
		}
	}
}

// After 32 tokens a chunk has just ended, so the first stage has nothing to send.
func (s suite) windowsAndLatentsMoveNoMore(t *testing.T) {
	chunks := device.Window{Size: 16, Chunked: true}
	s.context.Pipeline, s.context.Tensor, s.generation.Tensor = 2, 2, 4
	for _, layout := range []device.CacheLayout{{Windows: []device.Window{chunks, chunks, {Size: 11}, {}}}, {Heads: 1, HeadSize: 24, LatentSize: 16}} {
		from, to := s.both(func(side *Setup) { side.Tokens, side.Identity.Layout = 64, layout }).start(t)
		for seed, lacking := range []transfer.Range{{To: 32}, {To: 5}, {From: 8, To: 32}, {From: 56, To: 61}} {
			s.handOver(t, from, to, uint64(seed), lacking)
		}
	}
}

func (s suite) aLargePromptTakesSeveralLanes(t *testing.T) {
	from, to := s.both(func(side *Setup) {
		side.Tokens, side.Identity.Layout = 1200, device.CacheLayout{Layers: 5, Heads: 2, HeadSize: 128, TokensPerBlock: 32}
	}).start(t)
	s.handOver(t, from, to, 1, transfer.Range{To: 1199})
	s.handOver(t, from, to, 2, transfer.Range{From: 32, To: 1200})
}

func (s suite) maxTokensInBufferBoundsWhatIsStaged(t *testing.T) {
	for _, limits := range [][2]int{{1, 0}, {0, 16}} {
		s.context.Settings.MaxTokensInBuffer, s.generation.Settings.MaxTokensInBuffer = limits[0], limits[1]
		from, to := s.start(t)
		limit := from.Bytes(max(limits[0], limits[1]))
		from.OnRead.Store(new(func(kv []byte) {
			staged := from.Read.Load() - to.Written.Load()
			if s.transport == transfer.TCP { // what is in the sockets is the system's to bound
				staged = int64(len(kv))
			}
			if staged > limit {
				t.Errorf("%d bytes are staged, limit is %d", staged, limit)
			}
		}))
		s.handOver(t, from, to, 1, transfer.Range{To: 40})
	}
}

// A token's worth has room for four lanes. Those of the first hand-overs stop, and the rest must wait.
func (s suite) maxTokensInBufferIsShared(t *testing.T) {
	const lanes, handOvers = 4, 10
	for _, limits := range [][2]int{{1, 0}, {0, 1}} {
		s.context.Settings.MaxTokensInBuffer, s.generation.Settings.MaxTokensInBuffer = limits[0], limits[1]
		from, to := s.start(t)
		from.Fill(1, transfer.Range{To: 2})
		var reads atomic.Int32
		thawed, thaw := context.WithCancel(t.Context())
		from.OnRead.Store(new(func([]byte) {
			reads.Add(1)
			<-thawed.Done()
		}))
		var fetches []<-chan error
		for i := range handOvers {
			h, own := from.Hold(2), &Worker{Setup: to.Setup, ranks: to.ranks, group: to.group, blocks: to.blocks[i:]} // the same endpoint, and other blocks
			fetches = append(fetches, fetchBeside(t.Context(), own, h))
			await(t, "claimed", func() bool { return len(h.interrupt) > 0 })
		}
		await(t, "full", func() bool { return reads.Load() >= lanes })
		if reads.Load() != lanes {
			t.Errorf("with limits %v, %d lanes are at work", limits, reads.Load())
		}
		thaw()
		for _, done := range fetches {
			check(t, <-done)
		}
		to.Expect(1, transfer.Range{To: 2})
	}
}

func (s suite) manyReceiversAtOnce(t *testing.T) {
	from, all := s.context.Start(t), transfer.Range{To: 100}
	from.Fill(1, all)
	done := map[*Worker]<-chan error{}
	for range 6 {
		to := s.generation.Start(t)
		done[to] = fetchBeside(t.Context(), to, from.Hold(all.To))
	}
	for to, err := range done {
		check(t, <-err)
		to.Expect(1, all)
	}
}

func (s suite) layersMoveWhilePrefillRuns(t *testing.T) {
	s.context.Pipeline, s.generation.Tensor = 2, 2
	from, to := s.both(func(side *Setup) { side.Tokens, side.Identity.Layout.HeadSize = 512, 64 }).start(t)
	h := from.Begin(512)
	done := fetchBeside(t.Context(), to, h)
	await(t, "claimed", func() bool { return len(h.interrupt) > 0 })
	stored := int64(0)
	for _, chunk := range []transfer.Range{{To: 256}, {From: 256, To: 512}} {
		for layer := range from.Identity.Layout.Layers {
			stored += to.Bytes(chunk.Len()) / int64(from.Identity.Layout.Layers)
			from.Store(1, layer, chunk)
			await(t, fmt.Sprintf("layer %d of %v arrived", layer, chunk), func() bool {
				from.announce(layer, chunk) // the ranks may have had no offer yet
				return to.Written.Load() == stored
			})
		}
	}
	h.Finish()
	check(t, <-done)
	to.Expect(1, transfer.Range{To: 512})
}

// Every pair of tensor sizes, also beyond the number of heads, and with pipelines that differ.
func (s suite) everyRankGetsItsShard(t *testing.T) {
	sizes := []int{1, 2, 4, 8}
	for _, heads := range []int{1, 2, 8} {
		for i := range len(sizes) * len(sizes) {
			s = s.both(func(side *Setup) { side.Tokens, side.Identity.Layout.Heads = 24, heads })
			s.context.Tensor, s.generation.Tensor = sizes[i/len(sizes)], sizes[i%len(sizes)]
			s.context.Pipeline, s.generation.Pipeline = 1+i%3, 1+i/3%2
			s.generation.Identity.Layout.TokensPerBlock = 1 << (i % 5)
			t.Run(fmt.Sprintf("heads=%d,tp%dpp%d-tp%dpp%d", heads, s.context.Tensor, s.context.Pipeline, s.generation.Tensor, s.generation.Pipeline), func(t *testing.T) {
				from, to := s.start(t)
				s.handOver(t, from, to, uint64(i), transfer.Range{From: 2, To: 21})
			})
		}
	}
}
