package model

import (
	"bytes"
	"encoding/binary"

	"baton/internal/device"
	"baton/internal/model/weights"
)

// form is how a weight is stored, and what it becomes.
type form struct {
	in         int // 0 for a vector
	bias       bool
	transposed bool
	quantizeTo device.DType // or 0
}

func (f form) shape(out int) []int {
	switch {
	case f.in == 0:
		return []int{out}
	case f.transposed:
		return []int{f.in, out}
	}
	return []int{out, f.in}
}

// part is some outputs of a layer, and how to find their weights or their bias in a checkpoint.
type part struct {
	out  int
	find func(weights.Set, form) (device.Source, error)
}

// tensor is a part that has one name for whatever is asked of it.
func tensor(name string, out int) part {
	return part{out, func(set weights.Set, f form) (device.Source, error) {
		source, err := set.Source(name, f.shape(out)...)
		source.Transposed = f.transposed
		return source, err
	}}
}

// module is a part whose tensors are named as torch names them.
func module(name string, out int) part {
	return part{out, func(set weights.Set, f form) (device.Source, error) {
		if f.bias {
			return tensor(name+".bias", out).find(set, f)
		}
		return tensor(name+".weight", out).find(set, f)
	}}
}

// fusedExpert is one expert of a tensor that holds them all. It is stored inputs first, unless it is compressed.
func fusedExpert(name string, experts, index, out int, compressed bool) part {
	return part{out, func(set weights.Set, f form) (device.Source, error) {
		if f.bias {
			all, err := set.Source(name+"_bias", experts, out)
			if err == nil {
				all.Shape = []int{experts * out}
				all = sliceOutputs(all, Span{index, index + 1}.times(out))
			}
			return all, err
		}
		f.transposed = !compressed
		all, err := set.Source(name, append([]int{experts}, f.shape(out)...)...)
		if err == nil {
			all = weights.Expert(all, index)
			all.Transposed = f.transposed
		}
		return all, err
	}}
}

// changed is a part of so many outputs, made from each source of p.
func (p part) changed(out int, change func(device.Source) device.Source) part {
	return part{out, func(set weights.Set, f form) (device.Source, error) {
		source, err := p.find(set, f)
		if err != nil {
			return source, err
		}
		return change(source), nil
	}}
}

func (p part) slice(span Span) part {
	return p.changed(span.Len(), func(s device.Source) device.Source { return sliceOutputs(s, span) })
}

// everyOther is the even outputs of p, or the odd ones.
func (p part) everyOther(first int) part {
	return p.changed(p.out/2, func(s device.Source) device.Source {
		return pickOutputs(s, p.out/2, func(i int) int { return 2*i + first })
	})
}

// pairedByHalves serves checkpoints in which neighbours turn together. Of the last
// values of each head it puts the even ones first, as the device wants them. Queries
// and keys are reordered alike, so their products stay the same.
func (p part) pairedByHalves(headSize, turning int) part {
	return p.changed(p.out, func(s device.Source) device.Source {
		return pickOutputs(s, p.out, func(i int) int {
			j := i%headSize - (headSize - turning)
			if j < 0 {
				return i
			}
			return i - j + j%(turning/2)*2 + j/(turning/2)
		})
	})
}

// backwards is the transpose of p: it maps the outputs of p to its inputs, of which there are so many.
func (p part) backwards(inputs int) part {
	return part{inputs, func(set weights.Set, _ form) (device.Source, error) {
		source, err := p.find(set, form{in: inputs})
		if err != nil {
			return source, err
		}
		source = weights.Widen(source) // compressed blocks run along the inputs
		source.Transposed = true
		return source, nil
	}}
}

// exact is p in float32, which no kernel multiplies in less than full precision.
func (p part) exact() part {
	return part{p.out, func(set weights.Set, f form) (device.Source, error) {
		return p.find(weights.Convert(set, device.F32), f)
	}}
}

// vectorSource holds values that no checkpoint has.
func vectorSource(name string, values []float32) device.Source {
	raw, _ := binary.Append(nil, binary.LittleEndian, values) // floats have a fixed size
	return device.Source{Name: name, DType: device.F32, Shape: []int{len(values)}, Data: bytes.NewReader(raw)}
}
