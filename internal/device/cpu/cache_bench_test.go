package cpu

import (
	"testing"

	"baton/internal/device"
)

var kvTypes = []device.KVType{device.KVBF16, device.KVInt8}

// interleavedCache holds a workload's sequences, whose blocks alternate.
func (r *rig) interleavedCache(m modelShape, kvType device.KVType, layers int, w workload) (device.Cache, []device.Segment) {
	layout := device.CacheLayout{Layers: layers, Heads: m.heads, HeadSize: m.headSize, TokensPerBlock: 32, Type: kvType}
	blocks := ceilDiv(w.length, layout.TokensPerBlock)
	cache, kv := must(r.NewCache(layout, w.sequences*blocks)), r.randomTensor(w.length, m.heads*m.headSize)
	segments := make([]device.Segment, w.sequences)
	for i := range segments {
		s := &segments[i]
		for block := range blocks {
			s.Blocks = append(s.Blocks, int32(block*w.sequences+i))
		}
		for layer := range layers {
			r.StoreKV(cache, layer, kv, kv, []device.Segment{{Rows: w.length, Blocks: s.Blocks}})
		}
		s.Rows, s.Position = w.rows, w.length-w.rows
	}
	return cache, segments
}

func BenchmarkAttention(b *testing.B) {
	for _, m := range benchShapes {
		for _, w := range []workload{{1, 512, 512}, {1, 512, 4096}, {1, 1, 4096}, {16, 1, 300}} {
			for _, kvType := range kvTypes {
				b.Run(m.name+"/"+w.String()+"/"+kvType.String(), func(b *testing.B) { benchmarkAttention(b, m, w, kvType) })
			}
		}
	}
}

func benchmarkAttention(b *testing.B, m modelShape, w workload, kvType device.KVType) {
	r, layers := benchRig(b), 2
	if w.rows == 1 {
		layers = 30 // so that the cache comes from memory
	}
	cache, segments := r.interleavedCache(m, kvType, layers, w)
	q := r.randomTensor(w.sequences*w.rows, m.heads*m.group*m.headSize)
	dst := must(r.NewTensor(q.Rows, q.Cols))
	flops := layers * 4 * q.Rows * q.Cols * (w.length - w.rows/2)
	fastest(b, flops, layers*w.sequences*w.length*cache.Layout.WireBytesPerToken(), func() {
		for layer := range layers {
			r.Attend(dst, q, cache, layer, segments, 0.125)
		}
	})
}

func BenchmarkCache(b *testing.B) {
	const tokens = 512
	for _, kvType := range kvTypes {
		r := benchRig(b)
		cache, segments := r.interleavedCache(benchShapes[0], kvType, 1, workload{1, tokens, tokens})
		all, wire := device.CacheRange{To: tokens, Blocks: segments[0].Blocks}, make([]byte, tokens*cache.Layout.WireBytesPerToken())
		kv := r.randomTensor(tokens, cache.Layout.Heads*cache.Layout.HeadSize)
		run := func(name string, operation func()) {
			b.Run(kvType.String()+"/"+name, func(b *testing.B) { fastest(b, 0, len(wire), operation) })
		}
		run("store", func() { r.StoreKV(cache, 0, kv, kv, segments) })
		run("read", func() { r.ReadKV(wire, cache, all) })
		run("write", func() { r.WriteKV(cache, all, wire) })
	}
}
