package cpu

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"math"
	"slices"
	"strings"
	"testing"

	"golang.org/x/sys/unix"

	"baton/internal/device"
	"baton/internal/device/cpu/kernel"
)

// blocks makes random quantized weights, with scales near 2^-10.
func (r *rig) blocks(dtype device.DType, out, in int) device.Source {
	scales := map[device.DType][]int{device.Q5_1: {0, 2}, device.Q4_K: {0, 2}, device.Q5_K: {0, 2}, device.Q6_K: {208}}[dtype]
	if scales == nil {
		scales = []int{0}
	}
	raw := make([]byte, dtype.Bytes(out*in))
	for i, halves := 0, kernel.View[uint16](raw); i < len(halves); i++ {
		halves[i] = uint16(r.random.Uint32())
	}
	for block := range slices.Chunk(raw, dtype.Size()) {
		for _, at := range scales {
			binary.LittleEndian.PutUint16(block[at:], uint16(r.random.Uint32())&0x87ff|0x1000)
		}
	}
	return device.Source{Name: "weight", DType: dtype, Shape: []int{out, in}, Data: bytes.NewReader(raw)}
}

func (r *rig) weights(w device.Matrix) []float32 {
	ids := make([]int32, w.Out)
	for i := range ids {
		ids[i] = int32(i)
	}
	dst := r.output(w.Out, w.In)
	r.Embed(dst, w, ids)
	return r.values(dst)
}

// quantized is what is left of activations that share a scale in groups.
func quantized(x []float32, dtype device.DType) (kept []float64) {
	for values := range slices.Chunk(x, dtype.BlockValues()) {
		largest, top := max(slices.Max(values), -slices.Min(values)), float32(127)
		for i := 0; i < len(values) && dtype == device.Q8_0; i += 2 + i&2*2 {
			for _, sign := range []float32{1, -1} {
				part := func(j int) float32 { return max(sign*values[i+j], 0) }
				largest, top = max(largest, (part(0)+part(1))+(part(4)+part(5))), 126.5
			}
		}
		for _, v := range values {
			kept = append(kept, math.RoundToEven(float64(float32(v*(top/largest))))*float64(largest/top))
		}
	}
	return kept
}

func TestQuantizedMatMulMatchesItsDefinition(t *testing.T) {
	eachSet(t, func(t *testing.T, r *rig) {
		for _, q := range kernel.Quants {
			block := q.Type.BlockValues()
			for i, s := range []shape{{1, 3 * block, 70}, {kernel.MaxQuantRows + 3, block, 17}, {r.between(2, 9), 2 * block, r.between(1, 40)}} {
				checkQuantizedMatMul(r, s, q.Type, i%2 == 1)
			}
		}
	})
}

func checkQuantizedMatMul(r *rig, s shape, dtype device.DType, accumulate bool) {
	matrix := must(r.LoadMatrix(r.blocks(dtype, s.out, s.in)))
	x, before := r.normal(s.rows*s.in, 1), r.normal(s.rows*s.out, 1)
	bias, biasValues := r.randomVector(s.out)
	multiply, dst := r.MatMulAdd, r.tensor(s.out, before)
	if !accumulate {
		multiply, dst = r.MatMul, r.output(s.rows, s.out)
		clear(before)
	}
	multiply(dst, r.tensor(s.in, x), matrix, bias)
	w, kept := r.weights(matrix), quantized(x, dtype)
	for i, got := range r.values(dst) {
		row, column := i/s.out, i%s.out
		want := float64(before[i]) + float64(biasValues[column])
		size := math.Abs(want) + 1
		for k := range s.in {
			term := kept[row*s.in+k] * float64(w[column*s.in+k])
			want, size = want+term, size+math.Abs(term)
		}
		if !near(got, want, 1e-6*size) {
			r.tb.Fatalf("%+v %v, accumulate %v: row %d column %d is %g, want %g", s, dtype, accumulate, row, column, got, want)
		}
	}
}

func TestQuantizedBitsIgnoreBatchThreadsAndKernels(t *testing.T) {
	const rows, in, out = kernel.MaxQuantRows + 8, 256, 53
	reference := newRig(t, "portable", 1)
	x := reference.normal(rows*in, 1)
	for _, q := range kernel.Quants {
		source := reference.blocks(q.Type, out, in)
		// Each chunk is a row longer than the last.
		run := func(r *rig, chunk int) []float32 {
			w, dst, x := must(r.LoadMatrix(source)), r.output(rows, out), r.tensor(in, x)
			for from := 0; from < rows; from, chunk = from+chunk, chunk+1 {
				to := min(from+chunk, rows)
				r.MatMul(dst.RowRange(from, to), x.RowRange(from, to), w, device.Vector{})
			}
			return r.values(dst)
		}
		want := run(reference, rows)
		eachSet(t, func(t *testing.T, r *rig) {
			sameBits(t, fmt.Sprint(q.Type, " on more threads"), run(r, rows), want)
			sameBits(t, fmt.Sprint(q.Type, " in chunks"), run(r, 1), want)
		})
	}
}

// mixedParts have 256 inputs, and columns that end within panels.
func (r *rig) mixedParts() []device.Source {
	floats, _ := r.source(device.F16, 9, 256)
	return []device.Source{
		r.blocks(device.Q4_K, 21, 256), r.blocks(device.Q4_K, 300, 256), r.blocks(device.Q6_K, 5, 256),
		floats, r.blocks(device.Q8_0, 16, 256), r.blocks(device.Q5_0, 1, 256),
	}
}

func TestJoinedPartsGiveWhatEachGivesAlone(t *testing.T) {
	eachSet(t, func(t *testing.T, r *rig) {
		parts, x := r.mixedParts(), r.tensor(256, r.normal(3*256, 1))
		var biases []device.Source
		for _, part := range parts {
			bias, _ := r.source(device.F32, part.Shape[0])
			biases = append(biases, bias)
		}
		joined := must(r.LoadMatrix(parts...))
		got, want := r.output(x.Rows, joined.Out), r.output(x.Rows, joined.Out)
		r.MatMul(got, x, joined, must(r.LoadVector(biases...)))
		var weights []float32
		for i, part := range parts {
			alone, column := must(r.LoadMatrix(part)), len(weights)/joined.In
			r.MatMul(want.ColRange(column, column+alone.Out), x, alone, must(r.LoadVector(biases[i])))
			weights = append(weights, r.weights(alone)...)
		}
		sameBits(t, "the product", r.values(got), r.values(want))
		sameBits(t, "the weights", r.weights(joined), weights)
		if count := testing.AllocsPerRun(3, func() { r.MatMul(got, x, joined, device.Vector{}) }); count > 0 {
			t.Errorf("a product allocates %v times", count)
		}
	})
}

func TestAnotherDeviceMapsAPackedMatrix(t *testing.T) {
	packer, r := newRig(t, "", 2), newRig(t, "", 1)
	parts := r.mixedParts()
	packed := must(unix.Mmap(-1, 0, must(packer.PackedBytes(parts...)), unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON))
	defer func() { _ = unix.Munmap(packed) }()
	used := must(packer.PackMatrix(packed, parts...))
	if err := unix.Mprotect(packed, unix.PROT_READ); err != nil {
		t.Fatal(err)
	}
	want := r.weights(must(r.LoadMatrix(parts...)))
	for i := range parts {
		parts[i].Data = nil
	}
	sameBits(t, "the weights", r.weights(must(r.MapMatrix(packed[:used], parts...))), want)
	if _, err := r.MapMatrix(packed[:used-64], parts...); err == nil || !strings.Contains(err.Error(), "when packed") {
		t.Errorf("a cut matrix gave %v", err)
	}
}

func TestLoadNamesTheBadQuantizedWeight(t *testing.T) {
	r := newRig(t, "", 2)
	for _, c := range []struct {
		want  string
		spoil func(*device.Source)
	}{
		{"unexpected EOF", func(s *device.Source) { s.Shape[0]++ }},
		{"whole blocks of 256", func(s *device.Source) { s.Shape[1] = 576 }},
		{"transposed: true", func(s *device.Source) { s.Transposed = true }},
	} {
		bad := r.blocks(device.Q4_K, 4, 256)
		c.spoil(&bad)
		if _, err := r.LoadMatrix(bad); err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), bad.Name) {
			t.Errorf("got %v, want an error about %s: %s", err, bad.Name, c.want)
		}
	}
	vector := r.blocks(device.Q8_0, 1, 32)
	vector.Shape = []int{32}
	if _, err := r.LoadVector(vector); err == nil {
		t.Error("a quantized vector was accepted")
	}
}

// BenchmarkQuantizedMatMul runs a model's products, as BenchmarkMatMul does.
func BenchmarkQuantizedMatMul(b *testing.B) {
	for _, m := range benchShapes {
		for _, q := range kernel.Quants {
			if m.hidden%q.Type.BlockValues() == 0 {
				b.Run(fmt.Sprintf("%s/%v", m.name, q.Type), func(b *testing.B) {
					benchmarkProducts(b, m, func(r *rig, out, in int) device.Source { return r.blocks(q.Type, out, in) })
				})
			}
		}
	}
}

// benchmarkProducts counts the bytes of the sources, whatever they are packed to.
func benchmarkProducts(b *testing.B, m modelShape, weights func(r *rig, out, in int) device.Source) {
	type operands struct {
		dst, x device.Tensor
		w      device.Matrix
	}
	r, values, bytes := benchRig(b), 0, 0
	layers := make([][]operands, 2*m.layers) // more of them, since they are smaller
	for _, s := range [][]int{{m.heads * (m.group + 2) * m.headSize, m.hidden}, {m.hidden, m.hidden}, {2 * m.mlp, m.hidden}, {m.hidden, m.mlp}} {
		source, dst, x := weights(r, s[0], s[1]), must(r.NewTensor(512, s[0])), r.randomTensor(512, s[1])
		for i := range layers {
			layers[i] = append(layers[i], operands{dst, x, must(r.LoadMatrix(source))})
		}
		values, bytes = values+s[0]*s[1], bytes+source.DType.Bytes(s[0]*s[1])
	}
	for _, rows := range []int{1, 16, 512} {
		b.Run(fmt.Sprint("rows=", rows), func(b *testing.B) {
			layers := layers
			if rows == 512 {
				layers = layers[:len(layers)/4] // memory's speed does not matter here
			}
			fastest(b, 2*rows*values*len(layers), bytes*len(layers), func() {
				for _, layer := range layers {
					for _, o := range layer {
						r.MatMul(o.dst.RowRange(0, rows), o.x.RowRange(0, rows), o.w, device.Vector{})
					}
				}
			})
		})
	}
}
