package kernel

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
)

// Check runs every kernel of the set on a small problem and compares the result
// with the definition. It guards against a CPU or emulator that claims
// instructions which it gets wrong.
func (s *Set) Check() error {
	random := rand.New(rand.NewPCG(1, 2))
	for _, format := range slices.Compact([]Format{F32, F16, BF16, s.BF16Format()}) {
		if err := s.checkMultiply(random, format); err != nil {
			return err
		}
	}
	for _, q := range Quants {
		if err := s.checkQuant(random, q); err != nil {
			return err
		}
	}
	if err := s.Coder().checkCodings(random); err != nil {
		return err
	}
	if err := s.checkCache(random); err != nil {
		return err
	}
	const length = 5*MaxPanelWidth + 3
	x, y := randomValues(random, length), randomValues(random, length)
	for _, c := range vectorChecks {
		got, want := slices.Clone(x), slices.Clone(x)
		c.run(s, got, y)
		c.run(Portable, want, y)
		if err := compare(c.name, got, want); err != nil {
			return err
		}
	}
	return nil
}

// vectorChecks leave their results in x.
var vectorChecks = []struct {
	name string
	run  func(s *Set, x, y []float32)
}{
	{"Add", (*Set).Add},
	{"Blend", func(s *Set, x, y []float32) { s.Blend(x, y, 0.3, 2) }},
	{"Normalize", func(s *Set, x, y []float32) { s.Normalize(x, x, y, 0.3, 2) }},
	{"SwiGLU", func(s *Set, x, y []float32) { s.SwiGLU(x, x, y) }},
	{"GELU", func(s *Set, x, _ []float32) { s.GELU(x) }},
	{"Rotate", func(s *Set, x, y []float32) { n := len(x) / 2; s.Rotate(x[:n], x[n:2*n], y[:n], y[n:2*n]) }},
	{"Sum", func(s *Set, x, _ []float32) { x[0] = s.Sum(x) }},
	{"SumSquares", func(s *Set, x, _ []float32) { x[0] = s.SumSquares(x, 0.3) }},
	{"Max", func(s *Set, x, _ []float32) { x[0] = s.Max(x) }},
	{"ExpSum", func(s *Set, x, y []float32) { x[0] = s.ExpSum(x, y, 2, 1.5) }},
	{"CountAtLeast", func(s *Set, x, _ []float32) { x[0] = float32(s.CountAtLeast(x, -0.3)) }},
	{"SumAtLeast", func(s *Set, x, y []float32) { x[0] = s.SumAtLeast(x, y, -0.3) }},
	{"Round", func(s *Set, x, _ []float32) {
		rounded := make([]uint16, len(x))
		s.Round(rounded, x)
		for i, bits := range rounded {
			x[i] = float32(bits)
		}
	}},
}

// checkMultiply has enough panels for the kernels of every width of each
// tile, and an odd number of steps.
func (s *Set) checkMultiply(random *rand.Rand, format Format) error {
	const panels = checkPanels
	inputs, rows := 10, s.TileRows
	if format == BF16Pairs { // AMX has whole and partial tiles both ways
		inputs, rows = 38, 18
	}
	p := Product{
		Steps: format.Steps(inputs - 1), Panels: panels, DstStride: panels * s.PanelWidth,
		Format: format, StepBytes: s.StepBytes(format),
	}
	p.PanelBytes = p.Steps * p.StepBytes
	p.W = make([]byte, panels*p.PanelBytes)
	for i, halves := 0, View[uint16](p.W); i < len(halves); i++ {
		halves[i] = uint16(random.Uint32())&0x81ff | 0x3e00 // near ±1 in every format
	}
	x := randomValues(random, rows*inputs)
	p.X, p.XStride = x, inputs
	column := make([]float32, inputs-1)
	if format == BF16Pairs {
		pairs := make([]uint16, len(x))
		roundPortable(pairs, x)
		p.X, p.XStride = View[float32](pairs), inputs/2
		column = make([]float32, inputs)
	}
	want := make([]float32, rows*p.DstStride)
	for c := range p.DstStride {
		s.Column(column, p.W[c/s.PanelWidth*p.PanelBytes:], format, c%s.PanelWidth)
		for row := range rows {
			for i, w := range column {
				want[row*p.DstStride+c] += 2 * x[row*inputs+i] * w
			}
		}
	}
	for p.Rows = 1; p.Rows <= rows; p.Rows++ {
		p.Dst = slices.Repeat([]float32{1}, p.Rows*p.DstStride)
		for _, p.Accumulate = range []bool{false, true} {
			s.Multiply(&p)
		}
		if err := compare(fmt.Sprintf("Multiply (format %d, %d rows)", format, p.Rows), p.Dst, want); err != nil {
			return err
		}
	}
	return nil
}

// randomValues are exact in BF16.
func randomValues(random *rand.Rand, count int) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(random.IntN(257)-128) / 64
	}
	return values
}

func compare(name string, got, want []float32) error {
	for i := range got {
		if !(math.Abs(float64(got[i]-want[i])) <= 1e-5*(1+math.Abs(float64(want[i])))) {
			return fmt.Errorf("%s gives %g at index %d, want %g", name, got[i], i, want[i])
		}
	}
	return nil
}
