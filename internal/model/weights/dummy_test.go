package weights

import (
	"fmt"
	"math"
	"slices"
	"testing"

	"baton/internal/device"
)

func TestDummyValuesFollowTheNameNotThePrecision(t *testing.T) {
	digests := map[string]bool{}
	for _, dtype := range dtypes {
		digests[digest(t, Dummy(dtype))] = true
		for name, shape := range map[string][]int{"up.weight": {8, 64}, "down.weight": {1, 1 << 15}, "norm.weight": {512}, "up.bias": {512}} {
			got := values(t, Dummy(dtype), name, shape...)
			if !slices.Equal(got, values(t, Dummy(device.F32), name, shape...)) {
				t.Errorf("%s differs in %s", name, dtype)
			}
			if slices.Equal(got, values(t, Dummy(dtype), "other."+name, shape...)) {
				t.Errorf("%s equals another tensor", name)
			}
			if slices.ContainsFunc(got, func(x float32) bool { return math.Abs(float64(x)) < float16MinNormal }) {
				t.Errorf("%s has a zero or a subnormal value", name)
			}
		}
	}
	if len(digests) != len(dtypes) {
		t.Error("two precisions share a digest")
	}
}

func TestDummyNormsAreNearOne(t *testing.T) {
	norm := values(t, Dummy(device.BF16), "norm.weight", 512)
	if low, high := slices.Min(norm), slices.Max(norm); low < 0.85 || high > 1.15 || low == high {
		t.Errorf("norm weights span %g to %g", low, high)
	}
}

func TestDummyMatricesKeepTheSizeOfTheirInput(t *testing.T) {
	for _, columns := range []int{64, 576, 2048, 8192} {
		const rows = 128
		matrix := values(t, Dummy(device.BF16), "w.weight", rows, columns)
		var squares float64
		for row := range slices.Chunk(matrix, columns) {
			var sum float64 // the product with ones, which also exposes a mean or a correlation
			for _, x := range row {
				sum += float64(x)
			}
			squares += sum * sum
		}
		if gain := math.Sqrt(squares / rows); gain < 0.55 || gain > 1.7 {
			t.Errorf("%d columns: gain %g", columns, gain)
		}
	}
}

func TestDummyRefusesAnImpossibleShape(t *testing.T) {
	_, err := Dummy(device.F32).Source("w", -1, 4)
	wantError(t, err, "make w", "config.json")
}

func BenchmarkComputed(b *testing.B) {
	for _, dtype := range dtypes {
		for kind, set := range map[string]Set{"dummy": Dummy(dtype), "converted": converted{Dummy(device.BF16), dtype}} {
			b.Run(fmt.Sprint(kind, "/", dtype), func(b *testing.B) {
				source, err := set.Source("w", 1024, 1024)
				must(b, err)
				buffer := make([]byte, 256<<10)
				b.SetBytes(int64(len(buffer)))
				for b.Loop() {
					_, err = source.Data.ReadAt(buffer, 0)
				}
				must(b, err)
			})
		}
	}
}
