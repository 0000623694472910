package cpu

import (
	"bytes"
	"cmp"
	"encoding/binary"
	"fmt"
	"hash/crc32"
	"math"
	"slices"
	"sync"
	"testing"

	"baton/internal/device"
	"baton/internal/device/cpu/kernel"
)

const testLayer = 1 // the last of two

// sequence is the inputs of attention for every position.
type sequence struct {
	kvType                     device.KVType
	heads, group, size, length int
	q, k, v                    []float32

	window device.Window
	latent int       // the size of a value that is the start of its key
	sinks  []float32 // by query head
}

// cacheRig is a rig whose sequences have one type of cache.
type cacheRig struct {
	*rig
	kvType device.KVType
}

func eachCache(t *testing.T, test func(t *testing.T, r cacheRig)) {
	for _, kvType := range []device.KVType{device.KVBF16, device.KVInt8} {
		t.Run(kvType.String(), func(t *testing.T) {
			eachSet(t, func(t *testing.T, r *rig) { test(t, cacheRig{r, kvType}) })
		})
	}
}

func (r cacheRig) sequence(heads, group, size, length int) *sequence {
	s := r.rig.sequence(heads, group, size, length)
	s.kvType = r.kvType
	return s
}

func (r *rig) sequence(heads, group, size, length int) *sequence {
	kv := length * heads * size
	return &sequence{heads: heads, group: group, size: size, length: length, q: r.normal(kv*group, 2), k: r.normal(kv, 1), v: r.normal(kv, 1)}
}

func (s *sequence) String() string {
	return fmt.Sprintf("%d positions, %d by %d heads of %d (latent %d), window %v", s.length, s.heads, s.group, s.size, s.latent, s.window)
}

func (s *sequence) scale() float32 { return float32(1 / math.Sqrt(float64(s.size))) }

// stored is what the cache holds for one head's key or value.
func (s *sequence) stored(head []float32) []float64 {
	if s.latent > 0 {
		return append(s.rounded(head[:s.latent]), s.rounded(head[s.latent:s.size])...)
	}
	return s.rounded(head[:s.size])
}

func (s *sequence) rounded(head []float32) []float64 {
	values, integers := make([]float64, len(head)), make([]byte, len(head))
	for i := range values {
		values[i] = float64(roundToBF16(head[i]))
	}
	if s.kvType == device.KVInt8 {
		scale := kernel.QuantizeInt8(integers, 1, head)
		for i, integer := range integers {
			values[i] = float64(int8(integer)) * float64(scale)
		}
	}
	return values
}

// definition is the output of one query head at one position.
func (s *sequence) definition(position, queryHead int) []float64 {
	q := s.q[(position*s.heads*s.group+queryHead)*s.size:]
	at := func(p int) int { return (p*s.heads + queryHead/s.group) * s.size }
	scores, largest := make([]float64, position+1), math.Inf(-1)
	for p := range scores {
		if w := s.window; w.Chunked && p/w.Size != position/w.Size || w.Size > 0 && position-p >= w.Size {
			scores[p] = math.Inf(-1)
			continue
		}
		for i, key := range s.stored(s.k[at(p):]) {
			scores[p] += float64(q[i]) * key * float64(s.scale())
		}
		largest = max(largest, scores[p])
	}
	output, total := make([]float64, cmp.Or(s.latent, s.size)), 0.0
	if s.sinks != nil {
		total = math.Exp(float64(s.sinks[queryHead]) - largest)
	}
	for p := range scores {
		scores[p] = math.Exp(scores[p] - largest)
		total += scores[p]
	}
	for p, weight := range scores {
		if weight == 0 {
			continue
		}
		for i, value := range s.stored(s.v[at(p):])[:len(output)] {
			output[i] += weight / total * value
		}
	}
	return output
}

// paged is a sequence with a cache of its own, whose blocks are shuffled and
// hold NaN, infinities and huge values until they are written.
type paged struct {
	*rig
	s            *sequence
	cache        device.Cache
	blocks       []int32
	q, k, v, dst device.Tensor
	sinks        device.Vector
}

func (r *rig) page(s *sequence, tokensPerBlock int) *paged {
	layout := device.CacheLayout{
		Layers: 2, Heads: s.heads, HeadSize: s.size, LatentSize: s.latent, TokensPerBlock: tokensPerBlock, Type: s.kvType,
		Windows: []device.Window{testLayer: s.window},
	}
	count, width := len(layout.Groups().Windows)*ceilDiv(s.length, tokensPerBlock), s.heads*s.size
	p := &paged{
		rig: r, s: s, q: r.tensor(width*s.group, s.q), k: r.tensor(width, s.k), v: r.tensor(width, s.v),
		dst: r.output(s.length, s.heads*s.group*layout.ValueSize()), cache: must(r.NewCache(layout, count)),
	}
	if s.sinks != nil {
		p.sinks = device.Vector{Handle: r.addFloats(kernel.View[byte](s.sinks)), Len: len(s.sinks)}
	}
	for i, data := 0, kernel.View[uint16](r.cache(p.cache, 0).data); i < len(data); i++ {
		data[i] = [...]uint16{0x7fc0, 0x7f80, 0xffff, 0x7e00}[i/61%4]
	}
	for _, block := range r.random.Perm(count) {
		p.blocks = append(p.blocks, int32(block))
	}
	return p
}

func (p *paged) segment(from, to int) []device.Segment {
	blocks, layout := slices.Clone(p.blocks), p.cache.Layout
	for i := range p.s.window.First(from) / layout.TokensPerBlock * len(layout.Groups().Windows) {
		blocks[i] = device.NoBlock
	}
	return []device.Segment{{Rows: to - from, Position: from, Blocks: blocks}}
}

func (p *paged) store(from, to int) {
	p.StoreKV(p.cache, testLayer, p.k.RowRange(from, to), p.v.RowRange(from, to), p.segment(from, to))
}

// step stores and attends for positions [from, to), and returns their outputs.
func (p *paged) step(from, to int) []float32 {
	p.store(from, to)
	p.AttendWithSinks(p.dst.RowRange(from, to), p.q.RowRange(from, to), p.cache, testLayer, p.segment(from, to), p.s.scale(), p.sinks)
	return p.values(p.dst.RowRange(from, to))
}

func TestAttendMatchesItsDefinition(t *testing.T) {
	eachCache(t, func(t *testing.T, r cacheRig) {
		for i, size := range []int{64, 1, 8, 80, 13, 32, 96, 128, 256}[:effort(5, 9)] {
			group, length := []int{3, queriesPerTask + 1, 1, 4, 7}[i%5], r.between(1, effort(2, 3)*spanLength)
			s := r.sequence(1+i%3, group, size, min(length, 1<<17/(group*size), 1<<13/group))
			for j := range s.q[:len(s.q)/2] {
				s.q[j] *= 30 // a softmax that is nearly a maximum
			}
			p, width := r.page(s, 1<<((i+4)%10)), s.heads*s.group*size
			for from := 0; from < s.length; {
				to := min(s.length, from+r.between(1, effort(12, 60)))
				got := p.step(from, to)
				for range 6 {
					row, head := r.random.IntN(to-from), r.random.IntN(s.heads*s.group)
					for j, want := range s.definition(from+row, head) {
						if g := got[row*width+head*size+j]; !near(g, want, 1e-4) {
							t.Fatalf("%v: position %d head %d value %d is %g, want %g", s, from+row, head, j, g, want)
						}
					}
				}
				from = min(s.length, to+r.between(0, effort(200, 100)))
				p.store(to, from)
			}
		}
	})
}

func TestAttendBitsIgnoreChunksThreadsAndBlocks(t *testing.T) {
	eachCache(t, func(t *testing.T, r cacheRig) {
		single := newRig(t, r.Info().Kernels, 1)
		sequences := []*sequence{r.sequence(1, 2, 16, spanLength+45), r.sequence(2, 1, 24, 99), r.sequence(1, 3, 32, 2*spanLength+40)}
		if !r.Info().Tuned {
			sequences = sequences[:2]
		}
		for _, s := range sequences[:effort(1, len(sequences))] {
			want := single.page(s, 32).step(0, s.length)
			for tokensPerBlock := 1; tokensPerBlock <= 4*spanLength; tokensPerBlock *= effort(8, 2) {
				p := []*rig{r.rig, single, r.rig}[tokensPerBlock%7%3].page(s, tokensPerBlock)
				r.checkInChunks(t, p, tokensPerBlock, 40, want)
			}
		}
	})
}

// checkInChunks steps through p's sequence in random chunks, of up to longest rows, and expects the bits of want.
func (r *rig) checkInChunks(t *testing.T, p *paged, tokensPerBlock, longest int, want []float32) {
	t.Helper()
	width := len(want) / p.s.length
	for from, to := 0, 0; from < p.s.length; from = to {
		to = min(p.s.length, from+[]int{1, 1, 1, 2, 5, 7, longest}[r.random.IntN(7)])
		what := fmt.Sprintf("%v, blocks of %d, positions %d to %d", p.s, tokensPerBlock, from, to)
		sameBits(t, what, p.step(from, to), want[from*width:to*width])
	}
}

func TestAttendBitsIgnoreOtherSegments(t *testing.T) {
	eachCache(t, func(t *testing.T, r cacheRig) {
		s := r.sequence(2, 2, 16, 2*spanLength+9)
		p := r.page(s, 32)
		p.store(0, s.length)
		var segments []device.Segment
		var q, want []float32
		for _, span := range [][2]int{{s.length - 1, s.length}, {0, 1}, {3, 3}, {spanLength - 2, spanLength + 2}, {5, 60}} {
			segments = append(segments, p.segment(span[0], span[1])...)
			q, want = append(q, r.values(p.q.RowRange(span[0], span[1]))...), append(want, p.step(span[0], span[1])...)
		}
		dst := r.output(len(q)/p.q.Cols, p.q.Cols)
		r.Attend(dst, r.tensor(p.q.Cols, q), p.cache, testLayer, segments, s.scale())
		sameBits(t, "batched", r.values(dst), want)
	})
}

func TestStoreKVFollowsItsSegments(t *testing.T) {
	eachCache(t, func(t *testing.T, r cacheRig) {
		s := r.sequence(2, 1, 8, 45)
		p, got := r.page(s, 4), make([]byte, len(s.wire()))
		segments := []device.Segment{
			{Rows: 4, Blocks: p.blocks}, {}, {Rows: 20, Blocks: p.blocks[1:]}, {Rows: 1, Blocks: p.blocks[6:]},
			{Rows: 20, Position: 1, Blocks: p.blocks[6:]},
		}
		r.StoreKV(p.cache, testLayer, p.k, p.v, segments)
		r.ReadKV(got, p.cache, device.CacheRange{Layer: testLayer, To: s.length, Blocks: p.blocks})
		if !bytes.Equal(got, s.wire()) {
			t.Error("a row is not at its position")
		}
	})
}

func TestACopiedBlockServesLikeItsSource(t *testing.T) {
	eachCache(t, func(t *testing.T, r cacheRig) {
		s := r.sequence(2, 2, 16, 128)
		p := r.page(s, 64)
		want := p.step(0, 64)[63*p.q.Cols:]
		r.CopyBlock(p.cache, p.blocks[1], p.blocks[0])
		p.blocks = p.blocks[1:]
		sameBits(t, "from the copy", p.step(63, 64), want)
	})
}

func TestAttendNeverMultipliesLaterTokens(t *testing.T) {
	eachCache(t, func(t *testing.T, r cacheRig) {
		const clean = 21
		s := r.sequence(1, 1, 16, 40)
		want := r.page(s, 32).step(0, clean)
		for i := clean * s.size; i < len(s.k); i++ {
			s.k[i], s.v[i] = 1e30, nan
		}
		for _, rows := range []int{fewQueries, s.length} {
			sameBits(t, "before a spoiled token", r.page(s, 32).step(0, rows)[:len(want)], want)
		}
	})
}

// wire is the wire form by its definition.
func (s *sequence) wire() []byte {
	var wire []byte
	for from := 0; from < len(s.k); from += s.size {
		if s.kvType == device.KVInt8 {
			key, value := make([]byte, s.size), make([]byte, s.size)
			scales := []float32{kernel.QuantizeInt8(key, 1, s.k[from:][:s.size]), kernel.QuantizeInt8(value, 1, s.v[from:][:s.size])}
			wire = must(binary.Append(append(append(wire, key...), value...), binary.LittleEndian, scales))
			continue
		}
		for _, values := range [][]float32{s.k, s.v} {
			for _, v := range values[from : from+s.size] {
				wire = binary.LittleEndian.AppendUint16(wire, kernel.ToBF16(v))
			}
		}
	}
	return wire
}

func TestWireFormCrossesBlockSizesAndSets(t *testing.T) {
	table := crc32.MakeTable(crc32.Castagnoli)
	eachCache(t, func(t *testing.T, r cacheRig) {
		s := r.sequence(2, 1, 37, 75)
		want := s.wire()
		perToken := len(want) / s.length
		for _, tokensPerBlock := range []int{1, 4, 16, 32, 64} {
			sender, got := r.page(s, tokensPerBlock), make([]byte, len(want))
			sender.store(0, s.length)
			sum := r.ReadKV(got, sender.cache, device.CacheRange{Layer: testLayer, To: s.length, Blocks: sender.blocks})
			if !bytes.Equal(got, want) || sum != crc32.Checksum(want, table) {
				t.Fatalf("blocks of %d: the wire form or its checksum is wrong", tokensPerBlock)
			}
			// Pieces that share blocks arrive at once, while the device computes.
			receiver := r.page(s, tokensPerBlock)
			var pieces sync.WaitGroup
			for from := 0; from < s.length-1; from += 37 {
				pieces.Go(func() {
					piece := want[from*perToken : (from+37)*perToken]
					where := device.CacheRange{Layer: testLayer, From: from, To: from + 37, Blocks: receiver.blocks}
					if r.WriteKV(receiver.cache, where, piece) != crc32.Checksum(piece, table) {
						t.Error("WriteKV's checksum is wrong")
					}
				})
			}
			next := sender.step(s.length-1, s.length)
			pieces.Wait()
			sameBits(t, "after a hand-over", receiver.step(s.length-1, s.length), next)
		}
	})
}

func TestNewCacheRefusesImpossibleLayouts(t *testing.T) {
	r := newRig(t, "", 1)
	good := device.CacheLayout{Layers: 2, Heads: 2, HeadSize: 8, TokensPerBlock: 16}
	if got := r.BlockBytes(good); got != 2*2*8*16*2*2 {
		t.Errorf("a block takes %d bytes", got)
	}
	if good.Type = device.KVInt8; r.BlockBytes(good) != 2*2*(8+4)*16*2 {
		t.Errorf("a block of integers takes %d bytes", r.BlockBytes(good))
	}
	odd, headless, overlong := good, good, good
	odd.TokensPerBlock, headless.Heads, overlong.LatentSize = 24, 0, 9
	for layout, blocks := range map[*device.CacheLayout]int{&odd: 1, &headless: 1, &overlong: 1, &good: 1 << 60, {}: 1} {
		if _, err := r.NewCache(*layout, blocks); err == nil {
			t.Errorf("%d blocks of %+v were accepted", blocks, layout)
		}
	}
}
