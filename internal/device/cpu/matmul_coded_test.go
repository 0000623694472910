package cpu

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"testing"

	"baton/internal/device"
	"baton/internal/device/cpu/kernel"
)

var minifloats = []device.DType{device.FP8, device.FP8Short, device.MXFP4}

func sourceOf[T byte | uint16 | float32](dtype device.DType, data []T, out, in int) device.Source {
	return device.Source{Name: "weight", DType: dtype, Shape: []int{out, in}, Data: bytes.NewReader(kernel.View[byte](data))}
}

// trained makes BF16 weights that are spread as a model's are, with one in so many replaced by any bits at all.
func (r *rig) trained(out, in, oddOneIn int) (device.Source, []float32) {
	values, halves := r.normal(out*in, 0.02), make([]uint16, out*in)
	special := []uint16{0, 0x8000, 1, 0x807f, 0x7f7f, 0x7f80, 0xff80, 0x7fc0, 0xffa5}
	for i := range halves {
		if halves[i] = kernel.ToBF16(values[i]); oddOneIn > 0 && r.random.IntN(oddOneIn) == 0 {
			halves[i] = uint16(r.random.Uint32())
			if oddOneIn > 1 && i%in%8 == 0 && i/in%4 == 0 { // so that most columns stay finite
				halves[i] = special[r.random.IntN(len(special))]
			}
		}
		values[i] = kernel.FromBF16(halves[i])
	}
	return sourceOf(device.BF16, halves, out, in), values
}

// minifloat makes random blocks with every number but NaN, and returns their values too.
func (r *rig) minifloat(dtype device.DType, out, in int) (device.Source, []float32) {
	var raw []byte
	var values []float32
	for range out * in / dtype.BlockValues() {
		if dtype == device.MXFP4 {
			exponent := byte(r.between(115, 125) * min(r.random.IntN(100), 1))
			raw = append(raw, exponent)
			for range dtype.BlockValues() / 2 {
				pair, scale := byte(r.random.Uint32()), float32(math.Ldexp(1, int(exponent)-127))
				raw, values = append(raw, pair), append(values, scale*device.FromE2M1(pair), scale*device.FromE2M1(pair>>4))
			}
			continue
		}
		scale := r.random.Float32() / 448
		raw = binary.LittleEndian.AppendUint32(raw, math.Float32bits(scale))
		for range dtype.BlockValues() {
			code := byte(r.random.IntN(127) | r.random.IntN(2)<<7)
			raw, values = append(raw, code), append(values, scale*device.FromE4M3(code))
		}
	}
	return sourceOf(dtype, raw, out, in), values
}

// likeFloat32 holds a matrix to the weights and products of one in float32, whatever the batch.
func (r *rig) likeFloat32(what string, w device.Matrix, values []float32) {
	r.tb.Helper()
	sameBits(r.tb, what+": the weights", r.weights(w), values)
	rows := effort(maxBlockRows, 2*maxBlockRows) + 9
	x, before := r.tensor(w.In, r.normal(rows*w.In, 1)), r.normal(rows*w.Out, 1)
	bias, _ := r.randomVector(w.Out)
	product := func(w device.Matrix, chunk int) []float32 {
		dst := r.tensor(w.Out, before)
		for from := 0; from < rows; from, chunk = from+chunk, chunk+1 {
			to := min(from+chunk, rows)
			r.MatMulAdd(dst.RowRange(from, to), x.RowRange(from, to), w, bias)
		}
		result := r.values(dst)
		for i, v := range result {
			if v != v {
				result[i] = nan
			}
		}
		return result
	}
	want := product(must(r.LoadMatrix(sourceOf(device.F32, values, w.Out, w.In))), rows)
	sameBits(r.tb, what+": in one batch", product(w, rows), want)
	sameBits(r.tb, what+": in chunks", product(w, 1), want)
}

func TestMinifloatsGiveTheBitsOfTheirValues(t *testing.T) {
	eachSet(t, func(t *testing.T, r *rig) {
		for _, dtype := range minifloats {
			for _, s := range []shape{{in: dtype.BlockValues(), out: 83}, {in: kernel.CodedSteps + 128, out: effort(7, 21)}} {
				first, values := r.minifloat(dtype, s.out, s.in)
				second, more := r.minifloat(dtype, 5, s.in) // it starts within a panel
				r.likeFloat32(fmt.Sprint(dtype, s), must(r.LoadMatrix(first, second)), append(values, more...))
			}
			source, _ := r.minifloat(dtype, 64, 256)
			if got, want := must(r.PackedBytes(source)), dtype.Bytes(64*256); got != want {
				t.Errorf("%v takes %d bytes when packed, want %d", dtype, got, want)
			}
		}
	})
}

func TestBF12KeepsEveryBit(t *testing.T) {
	eachSet(t, func(t *testing.T, r *rig) {
		if !r.kernels.HasBF12() {
			t.Skip("the set keeps BF16 as it is")
		}
		for _, c := range []struct {
			out, in, oddOneIn int
			squeezed          bool
		}{
			{effort(40, 300), 576, 0, true}, {70, 2*kernel.CodedSteps + 2, 500, true}, {33, 64, 1000, true},
			{40, 576, 1, false}, {40, 576, 30, false}, {40, 577, 0, false}, {40, 2, 0, false},
		} {
			source, values := r.trained(c.out, c.in, c.oddOneIn)
			w := must(r.LoadMatrix(source))
			if got := r.matrices[w.Handle-1].sections[0].coding == kernel.BF12; got != c.squeezed {
				t.Errorf("%+v: squeezed is %v", c, got)
			}
			r.likeFloat32(fmt.Sprintf("%+v", c), w, values)
		}
		source, values := r.trained(64, 2048, 0)
		used := must(r.PackMatrix(make([]byte, must(r.PackedBytes(source))), source))
		if bits := 8 * float64(used) / float64(len(values)); bits > 12.2 {
			t.Errorf("a weight takes %.2f bits", bits)
		}
	})
}

func TestSectionsFollowOneThatShrank(t *testing.T) {
	r := newRig(t, "", 2)
	first, values := r.trained(40, 128, 1000)
	second, more := r.minifloat(device.MXFP4, 20, 128)
	third, last := r.trained(9, 128, 1)
	w := must(r.LoadMatrix(first, second, third))
	next := must(r.NewTensor(1, 4096))
	sameBits(t, "the memory that it gave back", r.Row(next, 0), make([]float32, next.Cols))
	copy(r.Row(next, 0), r.normal(next.Cols, 1))
	sameBits(t, "the weights", r.weights(w), append(append(values, more...), last...))
}

// BenchmarkCodedMatMul sets the codings beside BF16 weights that are too varied for BF12.
func BenchmarkCodedMatMul(b *testing.B) {
	first := func(source device.Source, _ []float32) device.Source { return source }
	for _, m := range benchShapes {
		for _, c := range []struct {
			name    string
			weights func(r *rig, out, in int) device.Source
		}{
			{"BF16", func(r *rig, out, in int) device.Source {
				halves := make([]uint16, out*in)
				for i := range halves {
					halves[i] = uint16(r.random.Uint32())&0x9fff | 0x2000
				}
				return sourceOf(device.BF16, halves, out, in)
			}},
			{"BF12", func(r *rig, out, in int) device.Source { return first(r.trained(out, in, 0)) }},
			{"FP8", func(r *rig, out, in int) device.Source { return first(r.minifloat(device.FP8Short, out, in)) }},
			{"MXFP4", func(r *rig, out, in int) device.Source { return first(r.minifloat(device.MXFP4, out, in)) }},
		} {
			b.Run(m.name+"/"+c.name, func(b *testing.B) { benchmarkProducts(b, m, c.weights) })
		}
	}
}
