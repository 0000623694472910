package kernel

import (
	"math"
	"math/rand/v2"
	"slices"
	"testing"
)

func TestCacheKernelsMatchTheirDefinition(t *testing.T) {
	for _, s := range Supported() {
		if err := s.checkCache(rand.New(rand.NewPCG(3, 4))); err != nil {
			t.Errorf("%s: %v", s.Name, err)
		}
	}
}

func TestQuantizeInt8IsWithinHalfAStep(t *testing.T) {
	random := rand.New(rand.NewPCG(5, 6))
	for _, size := range []float64{1e-15, 1, 1e37} {
		values, integers := make([]float32, 67), make([]byte, 2*67)
		for i := range values {
			values[i] = float32(random.NormFloat64() * size)
		}
		scale, largest := float64(QuantizeInt8(integers, 2, values)), 0.0
		for i, value := range values {
			integer := float64(int8(integers[2*i]))
			if largest = max(largest, math.Abs(integer)); math.Abs(integer-float64(value)/scale) > 0.5001 || integers[2*i+1] != 0 {
				t.Fatalf("%g became %g times %g", value, integer, scale)
			}
		}
		if largest != 127 {
			t.Errorf("the largest integer is %g", largest)
		}
	}
}

func TestQuantizeInt8KeepsZeroAndSpreadsNaN(t *testing.T) {
	for _, value := range []float64{0, -1e-40, math.Inf(-1), math.NaN()} {
		integers := []byte{9, 9}
		scale := QuantizeInt8(integers, 1, []float32{0, float32(value)})
		if finite := math.Abs(value) < 1; !slices.Equal(integers, []byte{0, 0}) || finite && scale != 0 || !finite && scale == scale {
			t.Errorf("%g became %v times %g", value, integers, scale)
		}
	}
}

func TestPagesOutsideTheCacheAreRefused(t *testing.T) {
	s, span := Supported()[0], Span{HeadSize: 32, PageLength: 32, TileWidth: 16, Int8: true}
	span.fill(rand.New(rand.NewPCG(7, 8)))
	span.Pages[0][0]++
	defer func() {
		if got := recover(); got != "kernel: a span does not fit its slices" {
			t.Errorf("recovered %v", got)
		}
	}()
	tile := Tile{Values: make([]float32, 32), Rows: 1}
	s.ScorePages(tile, tile, &span, 1)
}
