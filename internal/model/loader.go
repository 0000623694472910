package model

import (
	"iter"

	"baton/internal/device"
	"baton/internal/model/weights"
)

// loader puts one shard of a checkpoint's tensors on a device, so an architecture
// lists its weights as if it had them all. After the first error the loader does
// nothing, and Load checks once.
type loader struct {
	dev        device.Device // nil to check and measure the tensors without reading them
	set        weights.Set
	shape      shape
	shard      Shard
	transposed bool // the matrices of linear layers are stored as [in, out]
	bytes      int64
	err        error
}

// part is a module of the checkpoint and the width of its output.
type part struct {
	module string
	out    int
}

// attempt runs a step on the device, if there is one and nothing has failed.
func attempt[T any](l *loader, step func() (T, error)) (value T) {
	if l.err == nil && l.dev != nil {
		value, l.err = step()
	}
	return value
}

// layers yields the numbers of the shard's layers.
func (l *loader) layers() iter.Seq[int] {
	return func(yield func(int) bool) {
		for i := l.shard.Layers.From; i < l.shard.Layers.To && yield(i); {
			i++
		}
	}
}

// sources finds some outputs of parts, numbered as if the parts were joined. An in of 0 is for vectors.
func (l *loader) sources(suffix string, in int, transposed bool, spans []Span, parts []part) (sources []device.Source) {
	for _, span := range spans {
		for _, p := range parts {
			if within := (Span{max(span.From, 0), min(span.To, p.out)}); within.Len() > 0 && l.err == nil {
				source := l.source(p.module+suffix, in, p.out, transposed)
				if l.err == nil {
					sources = append(sources, sliceOutputs(source, within))
					l.bytes += int64(source.DType.Size()) * int64(max(in, 1)) * int64(within.Len())
				}
			}
			span = span.plus(-p.out)
		}
	}
	return sources
}

func (l *loader) source(name string, in, out int, transposed bool) (source device.Source) {
	shape := []int{out, in}
	if in == 0 {
		shape = shape[:1]
	} else if transposed {
		shape = []int{in, out}
	}
	source, l.err = l.set.Source(name, shape...)
	source.Transposed = transposed
	return source
}

func (l *loader) matrix(in int, transposed bool, spans []Span, parts ...part) device.Matrix {
	sources := l.sources(".weight", in, transposed, spans, parts)
	return attempt(l, func() (device.Matrix, error) { return l.dev.LoadMatrix(sources...) })
}

func (l *loader) vectorOf(suffix string, spans []Span, parts ...part) device.Vector {
	sources := l.sources(suffix, 0, false, spans, parts)
	return attempt(l, func() (device.Vector, error) { return l.dev.LoadVector(sources...) })
}

func (l *loader) vector(suffix string, p part) device.Vector {
	return l.vectorOf(suffix, []Span{{0, p.out}}, p)
}

func (l *loader) own(width int) Span { return l.shard.columns(width, l.shard.Index) }

// linear joins the shard's columns of each part, so that one product computes them all.
func (l *loader) linear(in int, biased bool, parts ...part) linear {
	spans, at := make([]Span, len(parts)), 0
	for i, p := range parts {
		spans[i], at = l.own(p.out).plus(at), at+p.out
	}
	return l.linearOf(in, biased, spans, parts)
}

// qkv is linear for parts that give all queries, then all keys, then all values.
func (l *loader) qkv(in int, biased bool, parts ...part) linear {
	s := l.shape
	if l.shard.AttentionDP {
		return l.linearOf(in, biased, []Span{l.own(s.qkvWidth())}, parts)
	}
	keys := l.shard.KVHeads.plus(s.Heads)
	return l.linearOf(in, biased, []Span{l.shard.heads.times(s.HeadSize), keys.times(s.HeadSize), keys.plus(s.KVHeads).times(s.HeadSize)}, parts)
}

func (l *loader) linearOf(in int, biased bool, spans []Span, parts []part) linear {
	loaded := linear{weight: l.matrix(in, l.transposed, spans, parts...)}
	if biased {
		loaded.bias = l.vectorOf(".bias", spans, parts...)
	}
	return loaded
}

// vocabulary loads the embedding for the first stage and the output layer for the
// last, both split by token. A tied model has one matrix for the two.
func (l *loader) vocabulary(embedding string, tied bool) (tokens, head device.Matrix) {
	table := func(module string) device.Matrix {
		return l.matrix(l.shape.Hidden, false, []Span{l.own(l.shape.Vocabulary)}, part{module, l.shape.Vocabulary})
	}
	if l.shard.first() || l.shard.last() && tied {
		tokens = table(embedding)
	}
	if l.shard.last() && !tied {
		return tokens, table("lm_head")
	}
	return tokens, tokens
}

// positions loads learned positions, which each rank of the first stage has whole.
func (l *loader) positions(module string) device.Matrix {
	if !l.shard.first() {
		return device.Matrix{}
	}
	return l.matrix(l.shape.Hidden, false, []Span{{0, l.shape.MaxPositions}}, part{module, l.shape.MaxPositions})
}

func (l *loader) rmsNorm(module string, width int, epsilon float32) norm {
	return norm{weight: l.vector(".weight", part{module, width}), epsilon: epsilon}
}

func (l *loader) layerNorm(module string, width int, epsilon float32) norm {
	loaded := l.rmsNorm(module, width, epsilon)
	loaded.bias = l.vector(".bias", part{module, width})
	return loaded
}

func (l *loader) rope(inverseFrequencies []float32) device.Rope {
	return attempt(l, func() (device.Rope, error) { return l.dev.NewRope(inverseFrequencies) })
}

func (l *loader) tensor(rows, cols int) device.Tensor {
	return attempt(l, func() (device.Tensor, error) { return l.dev.NewTensor(rows, cols) })
}
