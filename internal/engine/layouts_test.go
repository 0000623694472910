package engine

import (
	"errors"
	"fmt"
	"net"
	"slices"
	"sync"
	"testing"

	"golang.org/x/sync/errgroup"

	"baton/internal/model"
	"baton/internal/ranks"
	"baton/internal/ranks/rankstest"
	"baton/internal/testmodel"
	"baton/internal/transfer"
)

// startRanks is load for any layout. Its other ranks are goroutines, on the real links.
func (s setup) startRanks(t *testing.T) (*model.Model, Options) {
	t.Helper()
	if s.layout.Ranks() <= 1 {
		return s.load(t)
	}
	worlds := make([]*ranks.World, s.layout.Ranks())
	var joining errgroup.Group
	for rank, meeting := range rankstest.Meetings(len(worlds)) {
		joining.Go(func() (err error) {
			worlds[rank], err = ranks.Join(t.Context(), meeting, s.layout)
			return err
		})
	}
	if err := joining.Wait(); err != nil {
		t.Fatal(err)
	}
	for _, world := range worlds[1:] {
		m, options, listener := s.loadRank(t, world), s.options(), must(net.Listen("tcp", "127.0.0.1:0"))(t)
		options.World = world
		var following sync.WaitGroup
		following.Go(func() {
			if err := Follow(m, options, listener, listener.Addr().String()); !errors.Is(err, ranks.ErrStopped) {
				t.Error(err)
			}
		})
		t.Cleanup(func() { following.Wait(); world.Close() })
	}
	m, options := s.loadRank(t, worlds[0]), s.options()
	t.Cleanup(worlds[0].Close)
	options.World = worlds[0]
	return m, options
}

func (s setup) split(layout model.Layout) setup {
	s.layout = layout
	return s
}

func describe(l model.Layout) string {
	return fmt.Sprintf("tp%d pp%d %v dp=%t ep%d", l.Tensor, l.Pipeline, l.Partition, l.AttentionDP, l.ExpertGroups)
}

// Between them the models have biases, head norms, fused and transposed matrices, and tied and untied heads.
func TestEveryArchitectureGivesOneAnswerWhenSplit(t *testing.T) {
	for _, name := range testmodel.Names() {
		base := setup{model: name}
		w := newWorkload(t, base)
		w.requests, w.answers = w.requests[5:10], w.answers[5:10] // those with choices and scores, over a block long
		for _, layout := range []model.Layout{{Tensor: 2, Pipeline: 2}, {Tensor: 3, Pipeline: 1, AttentionDP: true}} {
			t.Run(name+" "+describe(layout), func(t *testing.T) {
				n := base.split(layout).with(func(o *Options) { o.MaxNumTokens = 200 }).start(t)
				w.check(t, "batched", n, nil)
				if w.check(t, "cached", n, nil); n.Stats().CachedTokens == 0 || n.Stats().CopiedBytes == 0 {
					t.Errorf("nothing was cached, or nothing copied: %+v", n.Stats())
				}
			})
		}
	}
}

func TestPreemptionChangesNothingWithPlansInFlight(t *testing.T) {
	base := setup{dir: testmodel.EightHeads(t, 2)}
	testPreempted(t, base.split(model.Layout{Tensor: 1, Pipeline: 3}))
	testPreempted(t, base.split(model.Layout{Tensor: 2, Pipeline: 2, AttentionDP: true}))
}

// layoutsUpTo is those of the 8-head models, which have 5 layers.
func layoutsUpTo(mostRanks int) []model.Layout {
	layouts := []model.Layout{
		{Tensor: 2, Pipeline: 1, AttentionDP: true}, {Tensor: 8, Pipeline: 1, AttentionDP: true},
		{Tensor: 4, Pipeline: 2, AttentionDP: true}, {Tensor: 2, Pipeline: 2, Partition: []int{1, 4}},
	}
	for _, tensor := range []int{1, 2, 4, 8} {
		for _, pipeline := range []int{1, 2, 4} {
			layouts = append(layouts, model.Layout{Tensor: tensor, Pipeline: pipeline})
		}
	}
	return slices.DeleteFunc(layouts, func(l model.Layout) bool { return l.Ranks() > mostRanks })
}

// testRelayout hands over from each layout to those that are the given numbers of places further on.
func testRelayout(t *testing.T, base setup, layouts []model.Layout, offsets ...int) {
	reference := base.start(t)
	var nodes []node
	for i, layout := range layouts {
		nodes = append(nodes, base.split(layout).with(func(o *Options) { o.TokensPerBlock, o.MaxNumTokens = 4<<(i%4), 32 }).start(t))
	}
	for from, context := range nodes {
		for _, offset := range offsets {
			to, r := (from+offset)%len(nodes), request(uint64(100*offset+from), 45, 3)
			if to == from { // a worker's own cache would leave nothing to fetch
				nodes = append(nodes, base.split(layouts[from]).start(t))
				to = len(nodes) - 1
			}
			what, before := describe(layouts[from])+" to "+describe(layouts[(from+offset)%len(layouts)]), nodes[to].Stats()
			expectSame(t, what, nodes[to].answer(t, context.hold(t, r)), reference.answer(t, r))
			// Every head arrives once on each rank that keeps it.
			copies := max(1, nodes[to].model.Shard.Tensor/nodes[to].model.Shard.Homes()/reference.identity.Layout.Heads)
			want := int64(copies) * nodes[to].promptBytes(len(r.Prompt))
			if after := nodes[to].Stats(); after.ReceivedBytes-before.ReceivedBytes != want || after.Recomputed != 0 {
				t.Errorf("%s: %d bytes received, want %d; %d recomputed", what, after.ReceivedBytes-before.ReceivedBytes, want, after.Recomputed)
			}
			nodes = nodes[:len(layouts)]
		}
	}
	expectClean(t, nodes...)
}

// With 1, 2 and 8 KV heads, and with more ranks than heads, every layout gives and takes a hand-over.
// The integration tests try every pair, with up to 32 ranks.
func TestD5_HandOversBetweenLayouts(t *testing.T) {
	for _, kvHeads := range []int{1, 2, 8} {
		t.Run(fmt.Sprint(kvHeads, " KV heads"), func(t *testing.T) {
			testRelayout(t, setup{dir: testmodel.EightHeads(t, kvHeads)}, layoutsUpTo(8), 3+kvHeads)
		})
	}
}

func TestARefusalByAnyRankIsCounted(t *testing.T) {
	context, generation := setup{layout: model.Layout{Tensor: 1, Pipeline: 2}}.start(t), setup{}.start(t)
	senders := slices.Concat(context.team.members[1:], generation.endpoint.Members())
	senders[1].Shard.Layers.From, senders[1].Address = senders[0].Shard.Layers.To, senders[0].Address
	_, err := generation.endpoint.Pull(t.Context(), transfer.Pull{Pass: transfer.NewTicket(), Senders: senders, Positions: transfer.Range{To: 1}, Blocks: []int32{0}})
	if transfer.ReasonOf(err) != transfer.WrongTicket {
		t.Fatalf("a pull with a made-up pass ended with %v", err)
	}
	context.await(t, "counted", func(Stats) bool { return context.Transfers().Refused[transfer.WrongTicket] > 0 })
}

func TestSplitStepsAllocateNothing(t *testing.T) {
	for _, name := range []string{"llama", "deepseek_v3_fp8", "llama4"} {
		t.Run(name, func(t *testing.T) { testSplitStepsAllocateNothing(t, name) })
	}
}

func testSplitStepsAllocateNothing(t *testing.T, name string) {
	layout := model.Layout{Tensor: 2, Pipeline: 2, AttentionDP: true, ExpertGroups: 2}
	split := setup{model: name, layout: layout, adjust: func(o *Options) { o.MaxNumTokens, o.BlockReuse = 24, false }}
	n := node{Engine: must(newEngine(split.startRanks(t)))(t)}
	t.Cleanup(n.Close)
	for rank := 1; rank < split.layout.Ranks(); rank++ { // a connection's first message builds its codec, and a report of progress may come at any time
		remoteEndpoint{world: n.team.world, rank: rank}.Withdraw(transfer.Ticket{})
	}
	var streams []*Stream
	advance := func() {
		n.step()
		for _, s := range streams {
			s.take()
		}
	}
	round := func() {
		streams = streams[:0]
		for seed := range uint64(4) {
			streams = append(streams, n.submit(t, request(seed, 100, 100)))
		}
	}
	for round(); n.Stats().Running > 0; { // buffers reach their sizes
		advance()
	}
	round()
	if allocations := testing.AllocsPerRun(100, advance); allocations != 0 || n.Stats().Running == 0 {
		t.Errorf("%g allocations in a step of all ranks; %+v", allocations, n.Stats())
	}
}

func TestCancellingAmongPlansInFlightSparesTheRest(t *testing.T) {
	base := setup{dir: testmodel.EightHeads(t, 2), adjust: func(o *Options) { o.MaxNumTokens = 16 }}
	n := node{Engine: must(newEngine(base.split(model.Layout{Tensor: 2, Pipeline: 4}).startRanks(t)))(t)}
	t.Cleanup(n.Close)
	kept := request(1, 90, 5)
	doomed := kept
	doomed.Prompt = slices.Concat(kept.Prompt[:70], request(2, 50, 0).Prompt)
	cancelled, s := n.submit(t, doomed), n.submit(t, kept)
	if n.step(); n.flights.count != 3 {
		t.Fatalf("%d plans are in flight after the first, want 3", n.flights.count)
	}
	cancelled.Close()
	n.goroutines.Go(n.loop)
	expectSame(t, "beside a cancelled prompt", finish(t, s), base.start(t).answer(t, kept))
	expectClean(t, n)
}
