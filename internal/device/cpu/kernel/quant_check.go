package kernel

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
)

// checkQuant compares the set's kernels for one type with the reference, bit for
// bit. Its rows are enough for a kernel that takes several at once, and a rest, and for AMX.
func (s *Set) checkQuant(random *rand.Rand, q *Quant) error {
	const rows, panels, cols = 9, MaxQuantStreams, MaxQuantStreams * QuantPanelWidth
	if s.quant[q.Type] == nil {
		return nil
	}
	inputs := 2 * q.Type.BlockValues()
	apart := q.PanelBytes(inputs) + lineBytes // so that they are read side by side
	w := make([]byte, panels*apart)
	for i, halves := 0, View[uint16](w); i < len(halves); i++ {
		halves[i] = uint16(random.Uint32()) &^ 0x4000 // finite, where it is a scale
	}
	x, before := randomValues(random, rows*inputs), randomValues(random, rows*cols)
	product := func(s *Set, rows int) []float32 {
		var in QuantInput
		dst := slices.Clone(before[:rows*cols])
		s.Quantize(&in, q, x, rows, inputs, inputs)
		in.Multiply(dst, cols, w, panels, apart, true)
		return dst
	}
	want := product(Portable, rows)
	for _, rows := range []int{1, 5, rows} {
		for i, got := range product(s, rows) {
			if math.Float32bits(got) != math.Float32bits(want[i]) {
				return fmt.Errorf("Multiply (%v, %d rows) gives %g at index %d, want %g", q.Type, rows, got, i, want[i])
			}
		}
	}
	return nil
}
