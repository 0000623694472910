package cpu

import (
	"bytes"
	"errors"
	"fmt"
	"io"
	"math"
	"strings"
	"testing"

	"baton/internal/device"
	"baton/internal/device/cpu/kernel"
)

type shape struct{ rows, in, out int }

// matMulShapes cross every kind of block boundary, then go on at random.
func matMulShapes(r *rig) []shape {
	shapes := []shape{{1, 1, 1}, {2, 3, 16}, {1, 64, 300}, {maxBlockRows + 5, 9, 70}, {9, 2*maxBlockSteps + 3, 33}, {bandedBlockRows + 17, 34, 33}}
	for rows := 1; rows <= effort(9, 40); rows++ {
		shapes = append(shapes, shape{rows, r.between(1, effort(40, 200)), r.between(1, 200)})
	}
	return append(shapes, []shape{{1, 8, 50257}, {16, 576, 960}, {3, 4099, 130}}[:effort(0, 3)]...)
}

func TestMatMulMatchesItsDefinition(t *testing.T) {
	eachSet(t, func(t *testing.T, r *rig) {
		for i, s := range matMulShapes(r) {
			for j, dtype := range dtypes {
				checkMatMul(r, s, dtype, (i+j)%2 == 0, i%3 == j)
			}
		}
	})
}

func checkMatMul(r *rig, s shape, dtype device.DType, accumulate, hasBias bool) {
	source, w := r.source(dtype, s.out, s.in)
	x, before := r.normal(s.rows*s.in, 1), r.normal(s.rows*s.out, 1)
	var bias device.Vector
	biasValues := make([]float32, s.out)
	if hasBias {
		bias, biasValues = r.randomVector(s.out)
	}
	multiply, dst := r.MatMulAdd, r.tensor(s.out, before)
	if !accumulate {
		multiply, dst = r.MatMul, r.output(s.rows, s.out)
		clear(before)
	}
	multiply(dst, r.tensor(s.in, x), must(r.LoadMatrix(source)), bias)
	if dtype == device.BF16 && r.kernels.BF16Format() == kernel.BF16Pairs {
		for i := range x {
			x[i] = roundToBF16(x[i])
		}
	}
	for i, got := range r.values(dst) {
		row, column := i/s.out, i%s.out
		want := float64(before[i]) + float64(biasValues[column])
		size := math.Abs(want) + 1
		for k := range s.in {
			term := float64(x[row*s.in+k]) * float64(w[column*s.in+k])
			want, size = want+term, size+math.Abs(term)
		}
		if !near(got, want, 1e-6*size) {
			r.tb.Fatalf("%+v %v, accumulate %v: row %d column %d is %g, want %g", s, dtype, accumulate, row, column, got, want)
		}
	}
}

func TestMatMulBitsIgnoreBatchAndThreads(t *testing.T) {
	eachSet(t, func(t *testing.T, r *rig) {
		single := newRig(t, r.Info().Kernels, 1)
		for _, s := range []shape{{maxBlockRows + 20, 37, effort(150, 700)}, {effort(18, 50), 2*maxBlockSteps + 5, effort(40, 170)}} {
			for _, dtype := range dtypes {
				source, _ := r.source(dtype, s.out, s.in)
				biasSource, _ := r.source(dtype, s.out)
				x, before := r.normal(s.rows*s.in, 1), r.normal(s.rows*s.out, 1)
				// Each chunk is a row longer than the last.
				run := func(r *rig, chunk int) []float32 {
					w, bias := must(r.LoadMatrix(source)), must(r.LoadVector(biasSource))
					dst, x := r.tensor(s.out, before), r.tensor(s.in, x)
					for from := 0; from < s.rows; from, chunk = from+chunk, chunk+1 {
						to := min(from+chunk, s.rows)
						r.MatMulAdd(dst.RowRange(from, to), x.RowRange(from, to), w, bias)
					}
					return r.values(dst)
				}
				want := run(single, s.rows)
				sameBits(t, fmt.Sprint(s, dtype, " on more threads"), run(r, s.rows), want)
				sameBits(t, fmt.Sprint(s, dtype, " in chunks"), run(r, 1), want)
			}
		}
	})
}

func TestLoadedPartsComeBackExactlyFromEmbed(t *testing.T) {
	eachSet(t, func(t *testing.T, r *rig) {
		for trial := range effort(8, 40) {
			in, mixed := r.between(1, 70), trial%4 == 3
			if trial < 2 {
				in = 1100 // several pieces
			}
			var parts []device.Source
			var want []float32
			for i := range 3 {
				out, dtype := r.between(1, 90), dtypes[trial%3]
				if mixed {
					dtype = dtypes[i]
				}
				source, values := r.source(dtype, out, in)
				if (trial+i)%2 == 0 {
					source.Shape, source.Transposed = []int{in, out}, true
					values = transpose(values, in, out)
				}
				parts, want = append(parts, source), append(want, values...)
			}
			table := must(r.LoadMatrix(parts...))
			ids := make([]int32, table.Out)
			for i := range ids {
				ids[i] = int32(i)
			}
			dst := r.output(table.Out, in)
			r.Embed(dst, table, ids)
			sameBits(t, fmt.Sprint("trial ", trial), r.values(dst), want)
			if got := r.matrices[table.Handle-1].sections[0].format == kernel.F32; got != (mixed || parts[0].DType == device.F32) {
				t.Errorf("trial %d: the weights changed their precision", trial)
			}
		}
	})
}

func transpose(values []float32, rows, cols int) []float32 {
	result := make([]float32, len(values))
	for i, v := range values {
		result[i%cols*rows+i/cols] = v
	}
	return result
}

func TestLoadNamesTheBadWeight(t *testing.T) {
	r := newRig(t, "", 2)
	good, _ := r.source(device.BF16, 4, 8)
	for _, c := range []struct {
		want  string
		spoil func(*device.Source)
	}{
		{"unexpected EOF", func(s *device.Source) { s.Data = bytes.NewReader(make([]byte, 63)) }},
		{"it has 9 inputs", func(s *device.Source) { s.Shape = []int{4, 9} }},
		{"want 2 positive dimensions", func(s *device.Source) { s.Shape = []int{32} }},
		{"want 2 positive dimensions", func(s *device.Source) { s.Shape = []int{0, 8} }},
		{"its type is not", func(s *device.Source) { s.DType = 0 }},
	} {
		bad := good
		bad.Name = "layer.7"
		c.spoil(&bad)
		_, err := r.LoadMatrix(good, bad)
		if err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), "layer.7") {
			t.Errorf("got %v, want an error about layer.7: %s", err, c.want)
		}
	}
	good.Shape = []int{1 << 40, 1 << 40}
	if _, err := r.LoadMatrix(good); err == nil {
		t.Error("a matrix beyond any memory was accepted")
	}
	good.Shape = []int{33}
	if _, err := r.LoadVector(good); !errors.Is(err, io.ErrUnexpectedEOF) {
		t.Errorf("a cut vector gave %v", err)
	}
}
