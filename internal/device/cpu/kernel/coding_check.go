package kernel

import (
	"fmt"
	"math"
	"math/rand/v2"
	"slices"
)

// checkPanels are enough for the kernels of every width.
const checkPanels = 7

// checkCodings compares the set's coded tiles with its plain ones, bit for bit.
func (s *Set) checkCodings(random *rand.Rand) error {
	for _, c := range []*Coding{BF12, fp8Short, mxfp4} {
		if s.coded[c] == nil {
			continue
		}
		const steps = 64
		panels, escapes := randomPanels(random, c, steps)
		if err := s.checkCoding(random, c, steps, panels, escapes); err != nil {
			return err
		}
	}
	return nil
}

func randomPanels(random *rand.Rand, c *Coding, steps int) (panels, escapes []byte) {
	panels = make([]byte, checkPanels*c.Bytes(steps))
	if c != BF12 {
		for i := range panels {
			panels[i] = byte(random.Uint32()) & 0xbe // no NaN, and no huge scale
		}
		return panels, nil
	}
	plain := make([]uint16, steps*CodedPanelWidth)
	for panel := range slices.Chunk(panels, c.Bytes(steps)) {
		for i := range plain {
			plain[i] = ToBF16(float32(random.NormFloat64() * math.Pow(random.Float64(), 2)))
		}
		plan, offset := PlanBF12(View[byte](plain)), len(escapes)
		escapes = append(escapes, make([]byte, plan.EscapeBytes())...)
		plan.Encode(panel, View[byte](plain), escapes, offset)
	}
	return panels, escapes
}

func (s *Set) checkCoding(random *rand.Rand, c *Coding, steps int, panels, escapes []byte) error {
	const width, cols = CodedPanelWidth, checkPanels * CodedPanelWidth
	weights, column := make([]float32, steps*cols), make([]float32, steps)
	for i := range cols {
		c.Column(column, panels[i/width*c.Bytes(steps):], escapes, i%width)
		for step, weight := range column {
			weights[step*cols+i] = weight
		}
	}
	rows := s.TileRows + 2
	plain := Product{
		Rows: rows, Steps: steps, Panels: checkPanels, Dst: make([]float32, rows*cols), DstStride: cols,
		X: randomValues(random, rows*steps), XStride: steps, W: View[byte](weights), Format: F32, StepBytes: 4 * cols, PanelBytes: 4 * width,
	}
	s.Multiply(&plain)
	p := plain
	p.W, p.Format, p.StepBytes, p.PanelBytes = panels, c.Plain, s.StepBytes(c.Plain), c.Bytes(steps)
	for p.Rows = 1; p.Rows <= rows; p.Rows++ {
		p.Dst = make([]float32, p.Rows*cols)
		clear(plain.W) // it now takes the decoded weights
		s.MultiplyCoded(&p, c, escapes, plain.W)
		if !slices.Equal(View[uint32](p.Dst), View[uint32](plain.Dst)[:len(p.Dst)]) {
			return fmt.Errorf("MultiplyCoded (%s, %d rows) differs from Multiply", c.name, p.Rows)
		}
	}
	return nil
}
