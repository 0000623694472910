package kernel

import (
	"math"
	"math/rand/v2"
	"strings"
	"testing"
)

func TestEverySetPassesItsCheck(t *testing.T) {
	for _, s := range Supported() {
		if err := s.Check(); err != nil {
			t.Errorf("%s: %v", s.Name, err)
		}
	}
}

func TestCheckFindsAPlantedFault(t *testing.T) {
	wrongSum, idleTile := *Portable, *Portable
	wrongSum.vector.sum = func(x []float32) float32 { return sumPortable(x[1:]) }
	idleTile.tiles = []tile{{func(*float32, int, *float32, int, *byte, int, int, int, int, int, bool, uintptr, int, int) {}}}
	for name, s := range map[string]*Set{"Sum": &wrongSum, "Multiply": &idleTile} {
		if err := s.Check(); err == nil || !strings.HasPrefix(err.Error(), name) {
			t.Errorf("a fault in %s gave %v", name, err)
		}
	}
}

func TestFromF16(t *testing.T) {
	for bits := range 1 << 16 {
		exponent, fraction := bits>>10&31, float64(bits&1023)
		want := math.Ldexp(1024+fraction, exponent-25)
		switch exponent {
		case 0:
			want = math.Ldexp(fraction, -24)
		case 31:
			want = math.Inf(1) * (1 - min(fraction, 1)) // NaN unless the fraction is 0
		}
		want = math.Copysign(want, float64(1-bits>>15*2))
		if got := float64(FromF16(uint16(bits))); got != want && (!math.IsNaN(got) || !math.IsNaN(want)) {
			t.Fatalf("%#04x is %g, want %g", bits, got, want)
		}
	}
}

func TestRoundGoesToNearestEven(t *testing.T) {
	cases := [][2]uint32{
		{0x3f808000, 0x3f80}, {0x3f818000, 0x3f82}, {0x3f808001, 0x3f81}, {0xbf817fff, 0xbf81}, {0x80000000, 0x8000},
		{0x00018000, 0x0002}, {0x7f7fffff, 0x7f80}, {0xff800000, 0xff80}, {0x7f800001, 0x7fc0}, {0xffffffff, 0x7fc0},
	}
	src, dst := make([]float32, 2*MaxPanelWidth+len(cases)), make([]uint16, 2*MaxPanelWidth+len(cases))
	for i := range src {
		src[i] = math.Float32frombits(cases[i%len(cases)][0])
	}
	for _, s := range Supported() {
		s.Round(dst, src)
		for i, got := range dst {
			if c := cases[i%len(cases)]; uint32(got) != c[1] {
				t.Errorf("%s: %#08x at %d became %#04x, want %#04x", s.Name, c[0], i, got, c[1])
			}
		}
	}
}

func TestExp(t *testing.T) {
	random := rand.New(rand.NewPCG(3, 5))
	x := []float32{0, ExpFloor - 1, -1e30, float32(math.Inf(-1)), float32(math.NaN())}
	for range 2000 {
		x = append(x, (ExpFloor+1)*random.Float32()*random.Float32())
	}
	for _, s := range Supported() {
		got := make([]float32, len(x))
		s.ExpSum(got, x, 0, 1)
		if [5]float32(got) != [5]float32{1} {
			t.Errorf("%s: %v gave %v", s.Name, x[:5], got[:5])
		}
		for i := 5; i < len(x); i++ {
			// Rounding x itself costs a relative error that grows with it.
			if want := math.Exp(float64(x[i])); !(math.Abs(float64(got[i])/want-1) <= 1e-7*(3-float64(x[i]))) {
				t.Fatalf("%s: e^%g is %g, want %g", s.Name, x[i], got[i], want)
			}
		}
	}
}

func BenchmarkCheck(b *testing.B) {
	for b.Loop() {
		if err := Supported()[0].Check(); err != nil {
			b.Fatal(err)
		}
	}
}
