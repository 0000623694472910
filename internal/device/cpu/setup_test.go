package cpu

import (
	"bytes"
	"math"
	"math/rand/v2"
	"runtime/debug"
	"slices"
	"testing"

	"baton/internal/device"
	"baton/internal/device/cpu/kernel"
)

var (
	nan    = float32(math.NaN())
	dtypes = []device.DType{device.BF16, device.F16, device.F32}
)

// rig is a device with shorthands for tests.
type rig struct {
	*Device
	tb     testing.TB
	random *rand.Rand
}

// newRig's random numbers are the same every time.
func newRig(tb testing.TB, kernels string, threads int) *rig {
	tb.Helper()
	d, err := New(Options{Kernels: kernels, Threads: threads})
	if err != nil {
		tb.Fatal(err)
	}
	tb.Cleanup(func() {
		if err := d.Close(); err != nil {
			tb.Error(err)
		}
	})
	return &rig{d, tb, rand.New(rand.NewPCG(7, 11))}
}

// eachSet runs a test on three threads of every kernel set that the CPU has.
func eachSet(t *testing.T, test func(t *testing.T, r *rig)) {
	for _, name := range KernelSets() {
		t.Run(name, func(t *testing.T) { test(t, newRig(t, name, 3)) })
	}
}

// effort picks how much a test does. The short one also suits emulators and
// the race detector.
func effort(short, full int) int {
	if info, _ := debug.ReadBuildInfo(); testing.Short() || slices.Contains(info.Settings, debug.BuildSetting{Key: "-race", Value: "true"}) {
		return short
	}
	return full
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}

func (r *rig) between(low, high int) int { return low + r.random.IntN(high-low+1) }

func (r *rig) normal(count int, deviation float64) []float32 {
	values := make([]float32, count)
	for i := range values {
		values[i] = float32(r.random.NormFloat64() * deviation)
	}
	return values
}

// tensor holds the values in a view with NaN all round it, so that reading
// beyond the view spoils a result. Writing beyond it fails the test.
func (r *rig) tensor(cols int, values []float32) device.Tensor {
	const margin = 3
	rows := len(values) / cols
	whole := must(r.NewTensor(rows+2, cols+2*margin))
	all := r.floats[whole.Handle-1]
	for i := range all {
		all[i] = nan
	}
	t := whole.RowRange(1, rows+1).ColRange(margin, margin+cols)
	for i := range rows {
		copy(r.Row(t, i), values[i*cols:])
	}
	r.tb.Cleanup(func() {
		for i, v := range all {
			inside := i >= t.Offset && (i-t.Offset)/t.Stride < rows && (i-t.Offset)%t.Stride < cols
			if !inside && v == v {
				r.tb.Fatalf("a value outside a tensor of %d by %d was overwritten", rows, cols)
			}
		}
	})
	return t
}

// output is a tensor whose old values must not show in a result.
func (r *rig) output(rows, cols int) device.Tensor {
	return r.tensor(cols, slices.Repeat([]float32{nan}, rows*cols))
}

func (r *rig) values(t device.Tensor) []float32 {
	var values []float32
	for i := range t.Rows {
		values = append(values, r.Row(t, i)...)
	}
	return values
}

// source makes random weights below 1 in size, and returns their exact values too.
func (r *rig) source(dtype device.DType, shape ...int) (device.Source, []float32) {
	count := 1
	for _, n := range shape {
		count *= n
	}
	values, halves := make([]float32, count), make([]uint16, count)
	for i := range values {
		bits := r.random.Uint32()
		sign, exponent, fraction := bits&1, bits>>1&3, bits>>3&(1<<23-1)
		switch dtype {
		case device.BF16:
			fraction &^= 1<<16 - 1
			halves[i] = uint16(sign<<15 | (126-exponent)<<7 | fraction>>16)
		case device.F16:
			fraction &^= 1<<13 - 1
			halves[i] = uint16(sign<<15 | (14-exponent)<<10 | fraction>>13)
		}
		values[i] = math.Float32frombits(sign<<31 | (126-exponent)<<23 | fraction)
	}
	raw := kernel.View[byte](halves)
	if dtype == device.F32 {
		raw = kernel.View[byte](values)
	}
	return device.Source{Name: "weight", DType: dtype, Shape: shape, Data: bytes.NewReader(raw)}, values
}

func (r *rig) randomVector(length int) (device.Vector, []float32) {
	source, values := r.source(dtypes[r.random.IntN(len(dtypes))], length)
	return must(r.LoadVector(source)), values
}

func roundToBF16(x float32) float32 { return kernel.FromBF16(kernel.ToBF16(x)) }

func near(got float32, want, tolerance float64) bool { return math.Abs(float64(got)-want) <= tolerance }

func sameBits(tb testing.TB, what string, got, want []float32) {
	tb.Helper()
	if len(got) != len(want) {
		tb.Fatalf("%s: %d values, want %d", what, len(got), len(want))
	}
	for i := range got {
		if math.Float32bits(got[i]) != math.Float32bits(want[i]) {
			tb.Fatalf("%s: value %d is %g, want exactly %g", what, i, got[i], want[i])
		}
	}
}
