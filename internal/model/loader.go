package model

import (
	"iter"
	"slices"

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

// attempt runs a step on the device, if there is one and nothing has failed.
func attempt[T any](l *loader, step func() (T, error)) (value T) {
	if l.err == nil && l.dev != nil {
		value, l.err = step()
	}
	return value
}

// layers yields the numbers of the shard's layers.
func (l *loader) layers() iter.Seq[int] { return l.shard.Layers.all() }

// sources finds some outputs of parts, numbered as if the parts were joined.
func (l *loader) sources(f form, spans []Span, parts ...part) (sources []device.Source) {
	for _, span := range spans {
		for _, p := range parts {
			if within := (Span{max(span.From, 0), min(span.To, p.out)}); within.Len() > 0 && l.err == nil {
				source := l.source(p, f)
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

func (l *loader) source(p part, f form) (source device.Source) {
	source, l.err = p.find(l.set, f)
	if l.err == nil && f.quantizeTo != 0 {
		source, l.err = weights.Quantize(source, f.quantizeTo)
	}
	return source
}

func (l *loader) matrix(f form, spans []Span, parts ...part) device.Matrix {
	sources := l.sources(f, spans, parts...)
	l.matrices = append(l.matrices, sources)
	return attempt(l, func() (device.Matrix, error) {
		if l.packed != nil {
			return l.dev.MapMatrix(l.packed[len(l.matrices)-1], sources...)
		}
		return l.dev.LoadMatrix(sources...)
	})
}

func (l *loader) vectorOf(f form, spans []Span, parts ...part) device.Vector {
	sources := l.sources(f, spans, parts...)
	return attempt(l, func() (device.Vector, error) { return l.dev.LoadVector(sources...) })
}

func (l *loader) vector(p part) device.Vector { return l.vectorOf(form{}, []Span{{0, p.out}}, p) }

func (l *loader) own(width int) Span { return l.shard.columns(width, l.shard.Index) }

// linear joins the shard's columns of each part, so that one product computes them all.
func (l *loader) linear(in int, biased bool, parts ...part) linear {
	return l.linearOf(in, biased, spansOf(parts, l.own), parts...)
}

// spansOf gives the outputs that share picks from each part, numbered as if the parts were joined.
func spansOf(parts []part, share func(width int) Span) []Span {
	spans, at := make([]Span, len(parts)), 0
	for i, p := range parts {
		spans[i], at = share(p.out).plus(at), at+p.out
	}
	return spans
}

// whole is a linear layer that every rank has all of.
func (l *loader) whole(in int, biased bool, p part) linear {
	return l.linearOf(in, biased, []Span{{0, p.out}}, p)
}

// qkv is linear for parts that give all queries, then all keys, then all values.
func (l *loader) qkv(in int, biased bool, parts ...part) linear {
	s := l.shape
	if l.shard.AttentionDP {
		return l.linearOf(in, biased, []Span{l.own(s.qkvWidth(s.Heads, s.KVHeads))}, parts...)
	}
	keys := l.shard.KVHeads.plus(s.Heads)
	return l.linearOf(in, biased, []Span{l.shard.heads.times(s.HeadSize), keys.times(s.HeadSize), keys.plus(s.KVHeads).times(s.HeadSize)}, parts...)
}

func (l *loader) linearOf(in int, biased bool, spans []Span, parts ...part) linear {
	loaded := linear{weight: l.matrix(form{in: in, transposed: l.transposed, quantizeTo: l.storage.quantizeTo}, spans, parts...)}
	if biased {
		loaded.bias = l.vectorOf(form{bias: true}, spans, parts...)
	}
	return loaded
}

// stack loads a linear layer for each number of a span.
func (l *loader) stack(span Span, load func(int) linear) device.Stack {
	var matrices []device.Matrix
	var biases []device.Vector
	for i := range span.all() {
		loaded := load(i)
		matrices, biases = append(matrices, loaded.weight), append(biases, loaded.bias)
	}
	return attempt(l, func() (device.Stack, error) { return l.dev.NewStack(matrices, biases) })
}

// vocabulary loads the embedding for the first stage and the output layer for the
// last, both split by token. A tied model has one matrix for the two.
func (l *loader) vocabulary(n *network, embedding, output string, tied bool) {
	n.tokensName, n.headName = embedding, output
	if l.shard.first() || l.shard.last() && tied {
		n.tokens = l.table(embedding, tied)
	}
	if tied {
		n.head, n.headName = n.tokens, embedding
	} else if l.shard.last() {
		n.head = l.table(output, true)
	}
}

func (l *loader) table(name string, isOutput bool) device.Matrix {
	f := form{in: l.shape.Hidden, quantizeTo: l.storage.quantizeTo}
	if isOutput && f.quantizeTo != 0 {
		f.quantizeTo = device.Q8_0
	}
	return l.matrix(f, []Span{l.own(l.shape.Vocabulary)}, module(name, l.shape.Vocabulary))
}

// positions loads learned positions, which each rank of the first stage has whole.
func (l *loader) positions(name string) device.Matrix {
	if !l.shard.first() {
		return device.Matrix{}
	}
	return l.matrix(form{in: l.shape.Hidden}, []Span{{0, l.shape.MaxPositions}}, module(name, l.shape.MaxPositions))
}

func (l *loader) rmsNorm(name string, width int, epsilon float32) norm {
	return norm{weight: l.vector(module(name, width)), epsilon: epsilon}
}

// offsetNorm is an RMS norm whose checkpoint holds each weight less one.
func (l *loader) offsetNorm(name string, width int, epsilon float32) norm {
	sources := l.sources(form{}, []Span{{0, width}}, module(name, width))
	return norm{epsilon: epsilon, weight: attempt(l, func() (device.Vector, error) {
		values, err := weights.Floats(sources[0])
		if err != nil {
			return device.Vector{}, err
		}
		for i := range values {
			values[i]++
		}
		return l.dev.LoadVector(vectorSource(name, values))
	})}
}

// plainNorm is an RMS norm without weights.
func (l *loader) plainNorm(width int, epsilon float32) norm {
	ones := vectorSource("a norm's ones", slices.Repeat([]float32{1}, width))
	return norm{epsilon: epsilon, weight: attempt(l, func() (device.Vector, error) { return l.dev.LoadVector(ones) })}
}

func (l *loader) layerNorm(name string, width int, epsilon float32) norm {
	loaded := l.rmsNorm(name, width, epsilon)
	loaded.bias = l.vector(tensor(name+".bias", width))
	return loaded
}

func (l *loader) rope(inverseFrequencies []float32) device.Rope {
	if l.storage.ropeDivisors && l.err == nil {
		if divisors := l.source(tensor(ropeDivisors, len(inverseFrequencies)), form{}); l.err == nil {
			l.err = divide(inverseFrequencies, divisors)
		}
	}
	return attempt(l, func() (device.Rope, error) { return l.dev.NewRope(inverseFrequencies) })
}

// tensor is the zero Tensor if the model has no use for it, and so gives it no columns.
func (l *loader) tensor(rows, cols int) device.Tensor {
	if cols == 0 {
		return device.Tensor{}
	}
	return attempt(l, func() (device.Tensor, error) { return l.dev.NewTensor(rows, cols) })
}
