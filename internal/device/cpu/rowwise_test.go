package cpu

import (
	"math"
	"slices"
	"testing"

	"baton/internal/device"
)

// rowShapes have every length of tail, and one is large enough for the pool.
func rowShapes(visit func(rows, cols int)) {
	for cols := 1; cols <= 70; cols += effort(3, 1) {
		visit(2, cols)
	}
	visit(40, 577)
}

func checkValues(r *rig, what string, t device.Tensor, want func(i int) float64) {
	r.tb.Helper()
	for i, got := range r.values(t) {
		if w := want(i); !near(got, w, 2e-6*(1+math.Abs(w))) {
			r.tb.Fatalf("%s of %d by %d: value %d is %g, want %g", what, t.Rows, t.Cols, i, got, w)
		}
	}
}

func TestAddAndGather(t *testing.T) {
	eachSet(t, func(t *testing.T, r *rig) {
		rowShapes(func(rows, cols int) {
			a, b := r.normal(rows*cols, 1), r.normal(rows*cols, 1)
			dst, picked := r.tensor(cols, a), r.output(2, cols)
			r.Add(dst, r.tensor(cols, b))
			checkValues(r, "Add", dst, func(i int) float64 { return float64(a[i]) + float64(b[i]) })
			r.Gather(picked, dst, []int32{int32(rows - 1), 0})
			sameBits(t, "Gather", r.values(picked), slices.Concat(r.Row(dst, rows-1), r.Row(dst, 0)))
		})
	})
}

// normalized scales runs of n values to a variance of 1.
func normalized(x []float32, n int, centered bool, epsilon float64) []float64 {
	var result []float64
	for run := range slices.Chunk(x, n) {
		var mean, variance float64
		for _, v := range run {
			if centered {
				mean += float64(v) / float64(n)
			}
		}
		for _, v := range run {
			variance += (float64(v) - mean) * (float64(v) - mean) / float64(n)
		}
		for _, v := range run {
			result = append(result, (float64(v)-mean)/math.Sqrt(variance+epsilon))
		}
	}
	return result
}

func TestNorms(t *testing.T) {
	const epsilon = 1e-2
	eachSet(t, func(_ *testing.T, r *rig) {
		rowShapes(func(rows, cols int) {
			weight, w := r.randomVector(cols)
			bias, b := r.randomVector(cols)
			x := r.normal(rows*cols, 3)
			clear(x[:cols])

			heads, rms := r.tensor(2*cols, x), normalized(x, cols, false, epsilon)
			r.RMSNorm(heads, heads, weight, epsilon)
			checkValues(r, "RMSNorm", heads, func(i int) float64 { return rms[i] * float64(w[i%cols]) })

			dst, centered := r.output(rows, cols), normalized(x, cols, true, epsilon)
			r.LayerNorm(dst, r.tensor(cols, x), weight, bias, epsilon)
			checkValues(r, "LayerNorm", dst, func(i int) float64 { return centered[i]*float64(w[i%cols]) + float64(b[i%cols]) })
		})
	})
}

func TestActivations(t *testing.T) {
	extremes := []float32{0, 1e-40, 63, 65, 87, 88.5, 89, 104, 1e4, 1e13, 1e30}
	eachSet(t, func(_ *testing.T, r *rig) {
		rowShapes(func(rows, cols int) {
			x, up := r.normal(rows*cols, 4), r.normal(rows*cols, 1)
			for i := range cols {
				x[i] = extremes[i/2%len(extremes)] * float32(1-i%2*2)
			}
			gate := r.tensor(cols, x)
			r.Gate(gate, r.tensor(cols, up), device.Activation{})
			checkValues(r, "SwiGLU", gate, func(i int) float64 {
				return float64(x[i]) / (1 + math.Exp(-float64(x[i]))) * float64(up[i])
			})
			inPlace := r.tensor(cols, x)
			r.GELU(inPlace)
			checkValues(r, "GELU", inPlace, func(i int) float64 {
				v := float64(x[i])
				return v / 2 * (1 + math.Tanh(math.Sqrt(2/math.Pi)*(v+0.044715*v*v*v)))
			})
		})
	})
}

func TestActivationBitsIgnoreTheColumn(t *testing.T) {
	eachSet(t, func(t *testing.T, r *rig) {
		x := r.normal(101, 3)
		run := func(cols int) []float32 {
			values := r.tensor(cols, x)
			for _, how := range []device.Activation{{}, {GELU: true}, {Limit: 2, Slope: 1.702}} {
				r.Gate(values, r.tensor(cols, x), how)
			}
			r.GELU(values)
			return r.values(values)
		}
		sameBits(t, "one column against one row", run(1), run(len(x)))
	})
}

func TestRotate(t *testing.T) {
	const heads = 3
	eachSet(t, func(_ *testing.T, r *rig) {
		for _, half := range []int{1, 4, 20, 32, 40} {
			frequencies := make([]float32, half)
			for i := range frequencies {
				frequencies[i] = float32(math.Pow(1e4, -float64(i)/float64(half)))
			}
			rope, cols := must(r.NewRope(frequencies)), heads*2*half
			// Rows come again with the same position, another, and 0.
			for _, positions := range [][]int32{{0, 5}, {7, 5, 131071}, {0, 6, 131071, 1}} {
				x := r.normal(len(positions)*cols, 1)
				turned := r.tensor(cols, x)
				r.Rotate(turned, rope, positions)
				checkValues(r, "Rotate", turned, func(i int) float64 {
					sin, cos := math.Sincos(float64(float32(float32(positions[i/cols]) * frequencies[i%half])))
					if i%(2*half) < half {
						return float64(x[i])*cos - float64(x[i+half])*sin
					}
					return float64(x[i])*cos + float64(x[i-half])*sin
				})
			}
		}
	})
}
