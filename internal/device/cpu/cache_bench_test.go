package cpu

import (
	"fmt"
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

// BenchmarkAttentionKinds has the attention of published models, at the end of 4,096 tokens.
func BenchmarkAttentionKinds(b *testing.B) {
	const length = 4096
	for _, m := range []struct {
		name   string
		heads  int
		layout device.CacheLayout
	}{
		{"gpt-oss-full", 64, device.CacheLayout{Heads: 8, HeadSize: 64}},
		{"gpt-oss-window", 64, device.CacheLayout{Heads: 8, HeadSize: 64, Windows: []device.Window{{Size: 128}}}},
		{"deepseek-v2-lite", 16, device.CacheLayout{Heads: 1, HeadSize: 576, LatentSize: 512}},
		{"deepseek-v3", 128, device.CacheLayout{Heads: 1, HeadSize: 576, LatentSize: 512}},
	} {
		for _, rows := range []int{1, 32} {
			for _, kvType := range kvTypes {
				b.Run(fmt.Sprintf("%s/rows=%d/%v", m.name, rows, kvType), func(b *testing.B) {
					r, layout := benchRig(b), m.layout
					layout.Layers, layout.TokensPerBlock, layout.Type = 1, 32, kvType
					cache, whole := must(r.NewCache(layout, length/32)), device.Segment{Rows: length}
					for block := range int32(length / 32) {
						whole.Blocks = append(whole.Blocks, block)
					}
					kv, q := r.randomTensor(length, layout.Heads*layout.HeadSize), r.randomTensor(rows, m.heads*layout.HeadSize)
					r.StoreKV(cache, 0, kv, kv, []device.Segment{whole})
					dst, last := must(r.NewTensor(rows, m.heads*layout.ValueSize())), []device.Segment{{Rows: rows, Position: length - rows, Blocks: whole.Blocks}}
					seen := length - layout.Window(0).First(length-1)
					fastest(b, 2*rows*(q.Cols+dst.Cols)*seen, seen*layout.WireBytesPerToken(), func() { r.Attend(dst, q, cache, 0, last, 0.07) })
				})
			}
		}
	}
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
