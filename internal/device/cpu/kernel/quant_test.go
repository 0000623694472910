package kernel

import (
	"encoding/json/v2"
	"fmt"
	"math"
	"math/big"
	"math/rand/v2"
	"os"
	"slices"
	"testing"
)

func sameBits(t *testing.T, what string, got, want []float32) {
	t.Helper()
	for i := range want {
		if math.Float32bits(got[i]) != math.Float32bits(want[i]) {
			t.Fatalf("%s: value %d is %g, want exactly %g", what, i, got[i], want[i])
		}
	}
}

// tools/quant_fixtures.py recorded random blocks, and what the gguf package makes of them.
func TestPackedWeightsAreThoseOfGGUF(t *testing.T) {
	text, err := os.ReadFile("testdata/blocks.json")
	if err != nil {
		t.Fatal(err)
	}
	var fixtures map[string]struct {
		Blocks []byte `json:"blocks"`
		Values []byte `json:"values"`
	}
	if err := json.Unmarshal(text, &fixtures); err != nil {
		t.Fatal(err)
	}
	for _, q := range Quants {
		f := fixtures[q.Type.String()]
		want := View[float32](f.Values)
		if len(want) == 0 || q.Type.Bytes(len(want)) != len(f.Blocks) {
			t.Fatalf("%v: %d bytes hold %d values", q.Type, len(f.Blocks), len(want))
		}
		panel, got := make([]byte, q.PanelBytes(len(want))), make([]float32, len(want))
		for column := range QuantPanelWidth {
			q.PackColumn(panel, column, f.Blocks)
		}
		for column := range QuantPanelWidth {
			q.Column(got, panel, column)
			sameBits(t, fmt.Sprint(q.Type, " column ", column), got, want)
		}
		if stored := QuantPanelWidth * len(f.Blocks); len(panel) > stored*103/100 {
			t.Errorf("%v: %d bytes grew to %d", q.Type, stored, len(panel))
		}
	}
}

// quantCase is a product whose weights have finite scales.
type quantCase struct {
	*Quant
	rows, inputs, panels int
	w                    []byte
	x                    []float32
}

func newQuantCase(q *Quant, rows, blocks, panels int, weight func() byte, input func() float32) quantCase {
	c := quantCase{Quant: q, rows: rows, inputs: blocks * q.Type.BlockValues(), panels: panels}
	c.w, c.x = make([]byte, panels*q.PanelBytes(c.inputs)), make([]float32, rows*c.inputs)
	for i := range c.w {
		if c.w[i] = weight(); i%q.blockBytes() < q.headerBytes() && i%2 == 1 {
			c.w[i] = c.w[i]&0x8f | 0x20
		}
	}
	for i := range c.x {
		c.x[i] = input()
	}
	return c
}

func (c quantCase) run(s *Set) []float32 {
	var in QuantInput
	var apart []byte // such panels are read side by side
	for panel := range slices.Chunk(c.w, c.PanelBytes(c.inputs)) {
		apart = slices.Concat(apart, panel, make([]byte, lineBytes))
	}
	dst := slices.Repeat([]float32{0.1}, c.rows*c.panels*QuantPanelWidth)
	for row, cols := 0, c.panels*QuantPanelWidth; row < c.rows; row += s.QuantRows() {
		s.Quantize(&in, c.Quant, c.x[row*c.inputs:], min(c.rows-row, s.QuantRows()), c.inputs, c.inputs)
		in.Multiply(dst[row*cols:], cols, c.w, c.panels, c.PanelBytes(c.inputs), false)
		in.Multiply(dst[row*cols:], cols, apart, c.panels, len(apart)/c.panels, true)
	}
	return dst
}

func (c quantCase) expectOneAnswer(t *testing.T, what string) {
	t.Helper()
	want := c.run(Portable)
	for _, s := range tunedSets() {
		sameBits(t, fmt.Sprintf("%s, %v, %d by %d, %s", s.Name, c.Type, c.rows, c.inputs, what), c.run(s), want)
	}
}

func TestQuantizedKernelsGiveTheBitsOfTheReference(t *testing.T) {
	random := rand.New(rand.NewPCG(4, 9))
	weight := func() byte { return byte(random.Uint32()) }
	for _, q := range Quants {
		for _, rows := range []int{1, 2, 3, 4, 5, 6, 7, Band, Band + 1, vectorQuantRows, MaxQuantRows - 1} {
			size := []float64{1, 1e-41, 1e20}[rows%3]
			input := func() float32 { return float32(random.NormFloat64() * random.ExpFloat64() * size) }
			newQuantCase(q, rows, 1+random.IntN(max(3, 9/q.groups())), 1+rows%MaxQuantStreams, weight, input).expectOneAnswer(t, "at random")
		}
		ties := func() float32 { return float32(max(-254, min(254, random.IntN(801)-400))) / 2 }
		newQuantCase(q, 3, 2, 1, weight, ties).expectOneAnswer(t, "with ties")
	}
}

// The largest codes would show a 16-bit sum that saturates or wraps.
func TestQuantizedSumsDoNotOverflow(t *testing.T) {
	for _, q := range Quants {
		for _, weight := range []byte{0xff, 0x7f, 0x80, 0} {
			for _, code := range []float32{127, -127, 0} {
				c := newQuantCase(q, 2, 1, 1, func() byte { return weight }, func() float32 { return code })
				c.x[0] = 127
				c.expectOneAnswer(t, fmt.Sprintf("%#x times %g", weight, code))
			}
			for _, sign := range []float32{1, -1} { // Q8_0 rounds all four of this share away from zero
				c := newQuantCase(q, 1, 1, 1, func() byte { return weight }, func() float32 { return 0 })
				c.x[0], c.x[1], c.x[4], c.x[5] = sign*31.6, sign*31.6, sign*31.6, sign*31.7
				c.expectOneAnswer(t, fmt.Sprintf("%#x times the largest share", weight))
			}
		}
	}
}

func TestAValueThatIsNotFiniteSpoilsItsRowAlone(t *testing.T) {
	for _, s := range Supported() {
		for _, q := range Quants {
			for _, bad := range []float64{math.NaN(), math.Inf(-1)} {
				c := newQuantCase(q, 9, 2, 1, func() byte { return 0x35 }, func() float32 { return 1 })
				want := c.run(s)
				c.x[21] = float32(bad)
				got := c.run(s)
				sameBits(t, "the other row", got[QuantPanelWidth:], want[QuantPanelWidth:])
				if math.Abs(float64(got[0])) <= math.MaxFloat32 {
					t.Errorf("%s, %v: %g gave %g", s.Name, q.Type, bad, got[0])
				}
			}
		}
	}
}

// The assertion is that nothing faults.
func TestQuantizedKernelsStayWithinTheirSlices(t *testing.T) {
	const cols = QuantPanelWidth
	a, b, c, d := fenced(t), fenced(t), fenced(t), fenced(t)
	last := func(memory []byte, bytes int) []byte { return memory[len(memory)-bytes:] }
	for _, s := range Supported() {
		for _, q := range Quants {
			for _, rows := range []int{3, 9} {
				var in QuantInput
				x := View[float32](last(a, 4*rows*256))
				s.Quantize(&in, q, x, rows, 256, 256)
				in.bytes = last(b, len(in.bytes))
				s.Quantize(&in, q, x, rows, 256, 256)
				in.Multiply(View[float32](last(c, 4*rows*cols)), cols, last(d, q.PanelBytes(256)), 1, 0, true)
			}
		}
	}
}

func TestFMARoundsOnce(t *testing.T) {
	// In float64 alone, the first two would land on a tie and round the wrong way.
	cases := [][3]float32{{1 + 0x1p-12, 1 + 0x1p-12, 0x1p-80}, {1 + 0x3p-12, -1 - 0x1p-12, 0x1p-80}}
	random := rand.New(rand.NewPCG(5, 6))
	for range 1000 {
		cases = append(cases, [3]float32{random.Float32(), random.Float32() - 0.5, float32(math.Ldexp(random.NormFloat64(), -random.IntN(60)))})
	}
	exact := func(x float32) *big.Float { return big.NewFloat(float64(x)).SetPrec(300) }
	for _, c := range cases {
		sum := exact(c[0])
		if want, _ := sum.Add(sum.Mul(sum, exact(c[1])), exact(c[2])).Float32(); fma(c[0], c[1], c[2]) != want {
			t.Fatalf("%x gives %x, want %x", c, fma(c[0], c[1], c[2]), want)
		}
	}
}
