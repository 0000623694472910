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
	storage    storage
	shard      Shard
	transposed bool // the matrices of linear layers are stored as [in, out]
	bytes      int64
	matrices   [][]device.Source // the parts of each, in the order of loading
	packed     [][]byte          // those matrices, if they need not be packed again
	err        error
}

func (c *Config) newLoader(dev device.Device, set weights.Set, shard Shard) *loader {
	return &loader{dev: dev, set: set, shape: c.shape, storage: c.storage, shard: shard}
}

// form is how a weight is stored, and what it becomes.
type form struct {
	in         int // 0 for a vector
	transposed bool
	quantizeTo device.DType // or 0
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

// sources finds some outputs of parts, numbered as if the parts were joined.
func (l *loader) sources(suffix string, f form, spans []Span, parts []part) (sources []device.Source) {
	for _, span := range spans {
		for _, p := range parts {
			if within := (Span{max(span.From, 0), min(span.To, p.out)}); within.Len() > 0 && l.err == nil {
				source := l.source(p.module+suffix, f, p.out)
				if l.err == nil {
					sources = append(sources, sliceOutputs(source, within))
					l.bytes += int64(source.DType.Bytes(max(f.in, 1))) * int64(within.Len())
				}
			}
			span = span.plus(-p.out)
		}
	}
	return sources
}

func (l *loader) source(name string, f form, out int) (source device.Source) {
	shape := []int{out, f.in}
	if f.in == 0 {
		shape = shape[:1]
	} else if f.transposed {
		shape = []int{f.in, out}
	}
	source, l.err = l.set.Source(name, shape...)
	source.Transposed = f.transposed
	if l.err == nil && f.quantizeTo != 0 {
		source, l.err = weights.Quantize(source, f.quantizeTo)
	}
	return source
}

func (l *loader) matrix(f form, spans []Span, parts ...part) device.Matrix {
	sources := l.sources(".weight", f, spans, parts)
	l.matrices = append(l.matrices, sources)
	return attempt(l, func() (device.Matrix, error) {
		if l.packed != nil {
			return l.dev.MapMatrix(l.packed[len(l.matrices)-1], sources...)
		}
		return l.dev.LoadMatrix(sources...)
	})
}

func (l *loader) vectorOf(suffix string, spans []Span, parts ...part) device.Vector {
	sources := l.sources(suffix, form{}, spans, parts)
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
	loaded := linear{weight: l.matrix(form{in, l.transposed, l.storage.quantizeTo}, spans, parts...)}
	if biased {
		loaded.bias = l.vectorOf(".bias", spans, parts...)
	}
	return loaded
}

// vocabulary loads the embedding for the first stage and the output layer for the
// last, both split by token. A tied model has one matrix for the two.
func (l *loader) vocabulary(embedding string, tied bool) (tokens, head device.Matrix) {
	table := func(module string, isOutput bool) device.Matrix {
		f := form{in: l.shape.Hidden, quantizeTo: l.storage.quantizeTo}
		if isOutput && f.quantizeTo != 0 {
			f.quantizeTo = device.Q8_0
		}
		return l.matrix(f, []Span{l.own(l.shape.Vocabulary)}, part{module, l.shape.Vocabulary})
	}
	if l.shard.first() || l.shard.last() && tied {
		tokens = table(embedding, tied)
	}
	if l.shard.last() && !tied {
		return tokens, table("lm_head", true)
	}
	return tokens, tokens
}

// positions loads learned positions, which each rank of the first stage has whole.
func (l *loader) positions(module string) device.Matrix {
	if !l.shard.first() {
		return device.Matrix{}
	}
	return l.matrix(form{in: l.shape.Hidden}, []Span{{0, l.shape.MaxPositions}}, part{module, l.shape.MaxPositions})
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
	if l.storage.ropeDivisors && l.err == nil {
		if divisors := l.source(ropeDivisors, form{}, len(inverseFrequencies)); l.err == nil {
			l.err = divide(inverseFrequencies, divisors)
		}
	}
	return attempt(l, func() (device.Rope, error) { return l.dev.NewRope(inverseFrequencies) })
}

func (l *loader) tensor(rows, cols int) device.Tensor {
	return attempt(l, func() (device.Tensor, error) { return l.dev.NewTensor(rows, cols) })
}
