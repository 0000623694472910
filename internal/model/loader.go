package model

import (
	"baton/internal/device"
	"baton/internal/model/weights"
)

// loader puts a checkpoint's tensors on a device. After the first error it does
// nothing, so an architecture lists its weights and Load checks once.
type loader struct {
	dev   device.Device // nil to check and measure the tensors without reading them
	set   weights.Set
	bytes int64
	err   error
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

func (l *loader) source(name string, shape ...int) (source device.Source) {
	if l.err == nil {
		source, l.err = l.set.Source(name, shape...)
	}
	bytes := int64(source.DType.Size())
	for _, length := range shape {
		bytes *= int64(length)
	}
	l.bytes += bytes
	return source
}

func (l *loader) pack(sources ...device.Source) device.Matrix {
	return attempt(l, func() (device.Matrix, error) { return l.dev.LoadMatrix(sources...) })
}

// matrix joins the parts' weights, so that one product computes them all.
func (l *loader) matrix(in int, parts ...part) device.Matrix {
	sources := make([]device.Source, len(parts))
	for i, p := range parts {
		sources[i] = l.source(p.module+".weight", p.out, in)
	}
	return l.pack(sources...)
}

func (l *loader) vector(suffix string, parts ...part) device.Vector {
	sources := make([]device.Source, len(parts))
	for i, p := range parts {
		sources[i] = l.source(p.module+suffix, p.out)
	}
	return attempt(l, func() (device.Vector, error) { return l.dev.LoadVector(sources...) })
}

func (l *loader) linear(in int, biased bool, parts ...part) linear {
	loaded := linear{weight: l.matrix(in, parts...)}
	if biased {
		loaded.bias = l.vector(".bias", parts...)
	}
	return loaded
}

func (l *loader) transposedLinear(in int, p part) linear {
	source := l.source(p.module+".weight", in, p.out)
	source.Transposed = true
	return linear{weight: l.pack(source), bias: l.vector(".bias", p)}
}

// head is the output layer, which tied models share with their embedding.
func (l *loader) head(tokens device.Matrix, tied bool, hidden, vocabulary int) device.Matrix {
	if tied {
		return tokens
	}
	return l.matrix(hidden, part{"lm_head", vocabulary})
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
