package transfertest

import (
	"cmp"
	"context"
	"encoding/binary"
	"math/rand/v2"
	"net"
	"slices"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"baton/internal/device"
	"baton/internal/device/cpu"
	"baton/internal/transfer"
)

// Setup describes a simulated worker. What is left out is small, and one rank.
type Setup struct {
	Settings transfer.Settings // without a timeout, none is ever reached
	Identity transfer.Identity
	// Tensor and Pipeline are the parallel sizes.
	Tensor, Pipeline int
	Tokens           int    // that its cache holds
	Address          string // of its leader
}

// Worker is a simulated worker: real endpoints, sockets and caches, with a pattern for KV and no engine.
type Worker struct {
	Setup
	// OnRead, if set, sees each piece after its checksum is made, and may wait or damage it.
	OnRead atomic.Pointer[func(kv []byte)]
	// Read and Written count bytes of the caches.
	Read, Written atomic.Int64
	// Stop closes its endpoints.
	Stop func()

	t      testing.TB
	device device.Device
	ranks  []*rank
	group  transfer.Group
	blocks []int32

	mu    sync.Mutex
	holds map[transfer.Ticket]*Hold
}

type rank struct {
	*transfer.Endpoint
	cache  device.Cache
	member transfer.Member
}

func (r *rank) Members() []transfer.Member { return []transfer.Member{r.member} }

// Start runs the worker until the test ends.
func (s Setup) Start(t testing.TB) *Worker {
	t.Helper()
	layout := &s.Identity.Layout
	*layout = device.CacheLayout{
		Layers: cmp.Or(layout.Layers, 4), Heads: cmp.Or(layout.Heads, 2), HeadSize: cmp.Or(layout.HeadSize, 16), TokensPerBlock: cmp.Or(layout.TokensPerBlock, 8),
		LatentSize: layout.LatentSize, Windows: layout.Windows,
	}
	s.Tensor, s.Pipeline, s.Tokens = max(s.Tensor, 1), max(s.Pipeline, 1), cmp.Or(s.Tokens, 128)
	s.Settings.Timeout, s.Address = cmp.Or(s.Settings.Timeout, 10*time.Minute), cmp.Or(s.Address, "127.0.0.1:0")
	dev, err := cpu.New(cpu.Options{Threads: 1})
	check(t, err)
	w := &Worker{Setup: s, t: t, device: dev, holds: map[transfer.Ticket]*Hold{}}
	for _, block := range rand.New(rand.NewPCG(uint64(s.Tensor), 0)).Perm(((s.Tokens-1)/layout.TokensPerBlock + 1) * len(layout.Groups().Windows)) {
		w.blocks = append(w.blocks, int32(block))
	}
	w.Stop = func() {
		for _, r := range w.ranks {
			r.Close()
		}
	}
	t.Cleanup(func() {
		w.Stop()
		_ = dev.Close()
	})
	for stage := range s.Pipeline {
		for index := range s.Tensor {
			w.addRank(transfer.Shard{Layers: share(layout.Layers, stage, s.Pipeline), Heads: share(layout.Heads, index, s.Tensor)})
		}
	}
	return w
}

// share is one of several parts of a count. With more parts than that, neighbours get the same.
func share(count, index, parts int) transfer.Range {
	from := index * count / parts
	return transfer.Range{From: from, To: max(from+1, (index+1)*count/parts)}
}

func (w *Worker) addRank(shard transfer.Shard) {
	layout := w.Identity.Layout
	layout.FirstLayer, layout.Layers, layout.Heads = shard.Layers.From, shard.Layers.Len(), shard.Heads.Len()
	cache, err := w.device.NewCache(layout, len(w.blocks))
	check(w.t, err)
	r := &rank{Endpoint: transfer.NewEndpoint(w.Settings, watched{w}, cache, shard), cache: cache, member: transfer.Member{Shard: shard}}
	if len(w.ranks) == 0 {
		listener := listen(w.t, w.Address)
		w.Address = listener.Addr().String()
		go r.Serve(listener, &transfer.Sender{Identity: w.Identity, Holds: desk{w}})
	} else {
		host, _, _ := net.SplitHostPort(w.Address)
		listener := listen(w.t, net.JoinHostPort(host, "0"))
		_, port, _ := net.SplitHostPort(listener.Addr().String())
		r.member.Address = ":" + port
		go r.Serve(listener, nil)
	}
	w.ranks, w.group = append(w.ranks, r), append(w.group, r)
}

func listen(t testing.TB, address string) net.Listener {
	listener, err := net.Listen("tcp", address)
	check(t, err)
	return listener
}

func check(t testing.TB, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// watched is the worker's device, as its endpoints see it.
type watched struct{ *Worker }

func (w watched) ReadKV(dst []byte, cache device.Cache, r device.CacheRange) uint32 {
	sum := w.device.ReadKV(dst, cache, r)
	w.Read.Add(int64(len(dst)))
	if see := w.OnRead.Load(); see != nil {
		(*see)(dst)
	}
	return sum
}

func (w watched) WriteKV(cache device.Cache, r device.CacheRange, src []byte) uint32 {
	defer w.Written.Add(int64(len(src)))
	return w.device.WriteKV(cache, r, src)
}

// Refused counts the receivers that the leader has turned away for a reason.
func (w *Worker) Refused(reason transfer.Reason) int64 { return w.ranks[0].Refused()[reason] }

// pattern is a wire form in which every word depends on the seed, the layer, the position and the head.
func (w *Worker) pattern(seed uint64, layer int, heads, positions transfer.Range) (kv []byte) {
	for position := positions.From; position < positions.To; position++ {
		for head := heads.From; head < heads.To; head++ {
			words := rand.NewPCG(seed, uint64(layer)<<48|uint64(head)<<32|uint64(position))
			for range w.Identity.Layout.WireBytesPerToken() / w.Identity.Layout.Heads / 8 {
				kv = binary.LittleEndian.AppendUint64(kv, words.Uint64())
			}
		}
	}
	return kv
}

func (w *Worker) locate(r *rank, layer int, positions transfer.Range) device.CacheRange {
	return device.CacheRange{Layer: layer - r.member.Shard.Layers.From, From: positions.From, To: positions.To, Blocks: w.blocks}
}

// Store writes a seed's pattern to some positions of a layer, as a step would.
func (w *Worker) Store(seed uint64, layer int, positions transfer.Range) {
	for _, r := range w.ranksWith(layer) {
		w.device.WriteKV(r.cache, w.locate(r, layer, positions), w.pattern(seed, layer, r.member.Shard.Heads, positions))
	}
	w.announce(layer, positions)
}

func (w *Worker) announce(layer int, positions transfer.Range) {
	for _, r := range w.ranksWith(layer) {
		r.Stored([]device.Segment{{Position: positions.From, Rows: positions.Len(), Blocks: w.blocks}}, layer-r.member.Shard.Layers.From)
	}
}

func (w *Worker) ranksWith(layer int) []*rank {
	return slices.DeleteFunc(slices.Clone(w.ranks), func(r *rank) bool { return layer < r.member.Shard.Layers.From || layer >= r.member.Shard.Layers.To })
}

// Fill is Store for every layer.
func (w *Worker) Fill(seed uint64, positions transfer.Range) {
	for layer := range w.Identity.Layout.Layers {
		w.Store(seed, layer, positions)
	}
}

// Expect checks that every rank has its shard of a seed's pattern at some positions.
func (w *Worker) Expect(seed uint64, positions transfer.Range) {
	w.t.Helper()
	for layer := range w.Identity.Layout.Layers {
		w.expectLayer(seed, layer, positions)
	}
}

// expectLayer returns the bytes that it has checked.
func (w *Worker) expectLayer(seed uint64, layer int, positions transfer.Range) (bytes int64) {
	w.t.Helper()
	for _, r := range w.ranksWith(layer) {
		want := w.pattern(seed, layer, r.member.Shard.Heads, positions)
		got := make([]byte, len(want))
		if w.device.ReadKV(got, r.cache, w.locate(r, layer, positions)); !slices.Equal(got, want) {
			w.t.Fatalf("the rank with %+v has other KV than pattern %d at %v of layer %d", r.member.Shard, seed, positions, layer)
		}
		bytes += int64(len(want))
	}
	return bytes
}

// Bytes is the KV that the worker's ranks keep for that many tokens.
func (w *Worker) Bytes(tokens int) (bytes int64) {
	for _, r := range w.ranks {
		bytes += int64(tokens * r.cache.Layout.Layers * r.cache.Layout.WireBytesPerToken())
	}
	return bytes
}

// Fetch takes all but the cached positions of a hold.
func (w *Worker) Fetch(ctx context.Context, from transfer.Handle, cached int) (transfer.Result, transfer.Moved, error) {
	receiver, err := w.ranks[0].Open(ctx, transfer.Ask{Identity: w.Identity, From: from, MaxPrompt: w.Tokens})
	if err != nil {
		return transfer.Result{}, nil, err
	}
	defer receiver.Close()
	return receiver.Receive(transfer.Room{Ranks: w.group, Blocks: w.blocks, Cached: cached, ResultTokens: 1})
}
