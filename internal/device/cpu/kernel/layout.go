package kernel

import "fmt"

// layoutVersion is raised whenever any byte of any packed matrix changes, here
// or in package cpu, since files keep them.
const layoutVersion = 1

// Layout names all that decides the bytes of a packed matrix.
func (s *Set) Layout() string {
	layout := fmt.Sprintf("cpu-v%d-w%d-f%d", layoutVersion, s.PanelWidth, s.BF16Format())
	if s.HasBF12() {
		layout += "-bf12"
	}
	return layout
}

// Format says how a panel holds its weights. A panel is PanelWidth columns of
// a matrix, stored step after step; a step holds one input's weights.
type Format int

// The generator knows these values too.
const (
	// F32 keeps the columns in order.
	F32 Format = iota
	// F16 keeps the columns in order.
	F16
	// BF16 puts columns j and j+PanelWidth/2 in one word, so that a shift and a
	// mask widen a whole step.
	BF16
	// BF16Pairs puts two inputs in each step: a column's two weights share a
	// word. The activations are BF16 pairs too, as Set.Round makes them.
	BF16Pairs
)

// BF16Format is the format in which the set prefers BF16 weights.
func (s *Set) BF16Format() Format {
	if s.pairs {
		return BF16Pairs
	}
	return BF16
}

// Steps is the number of steps that hold so many inputs.
func (f Format) Steps(inputs int) int {
	if f == BF16Pairs {
		return (inputs + 1) / 2
	}
	return inputs
}

// StepBytes is the size of one step of a panel.
func (s *Set) StepBytes(f Format) int {
	if f == F16 || f == BF16 {
		return 2 * s.PanelWidth
	}
	return 4 * s.PanelWidth
}

// ColumnOffset plus InputOffset is the index of a weight among its panel's values.
func (s *Set) ColumnOffset(f Format, column int) int {
	switch f {
	case BF16:
		if half := s.PanelWidth / 2; column >= half {
			return 2*(column-half) + 1
		}
		return 2 * column
	case BF16Pairs:
		return 2 * column
	default:
		return column
	}
}

// InputOffset is explained at ColumnOffset.
func (s *Set) InputOffset(f Format, input int) int {
	if f == BF16Pairs {
		return input&^1*s.PanelWidth + input&1
	}
	return input * s.PanelWidth
}

// Column widens the first len(dst) weights of one column of a panel.
func (s *Set) Column(dst []float32, panel []byte, f Format, column int) {
	at := s.ColumnOffset(f, column)
	halves, words := View[uint16](panel), View[float32](panel)
	for i := range dst {
		switch index := at + s.InputOffset(f, i); f {
		case F32:
			dst[i] = words[index]
		case F16:
			dst[i] = FromF16(halves[index])
		default:
			dst[i] = FromBF16(halves[index])
		}
	}
}
