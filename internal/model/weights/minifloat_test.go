package weights

import (
	"bytes"
	"fmt"
	"io"
	"slices"
	"strings"
	"testing"

	"baton/internal/device"
	"baton/internal/device/cpu"
	"baton/internal/device/cpu/kernel"
)

// onDevice loads a matrix, and returns the bytes of its weights in float32.
func onDevice(t *testing.T, source device.Source) ([]byte, error) {
	dev, err := cpu.New(cpu.Options{Threads: 1})
	must(t, err)
	defer func() { must(t, dev.Close()) }()
	matrix, err := dev.LoadMatrix(source)
	if err != nil {
		return nil, err
	}
	row, err := dev.NewTensor(1, matrix.In)
	must(t, err)
	var all []byte
	for output := range int32(matrix.Out) {
		dev.Embed(row, matrix, []int32{output})
		all = append(all, kernel.View[byte](dev.Row(row, 0))...)
	}
	return all, nil
}

// tools/minifloat_fixtures.py recorded the tensors, and what torch and transformers make of them.
func TestMinifloatsAreThoseOfTransformers(t *testing.T) {
	set := open(t, "testdata/minifloats")
	for _, c := range []struct {
		name  string
		shape []int
		dtype device.DType
	}{
		{"blocks", []int{5, 256}, device.FP8}, {"ragged", []int{3, 160}, device.FP8Short}, {"channels", []int{3, 128}, device.FP8},
		{"whole", []int{3, 96}, device.FP8Short}, {"narrow", []int{3, 40}, device.F32}, {"experts", []int{2, 3, 64}, device.MXFP4},
	} {
		want, _ := readAll(t, set, c.name+".values", c.shape...)
		source, err := set.Source(c.name, c.shape...)
		if must(t, err); source.DType != c.dtype || !set.Has(c.name) {
			t.Errorf("%s is %v, want %v", c.name, source.DType, c.dtype)
		}
		if kept, _ := Convert(set, device.F16).Source(c.name, c.shape...); c.dtype.Minifloat() && kept.DType != c.dtype {
			t.Errorf("dtype made %s %v", c.name, kept.DType)
		}
		if got, err := io.ReadAll(io.NewSectionReader(Widen(source).Data, 0, 1<<40)); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s: Widen gives other values (%v)", c.name, err)
		}
		if len(c.shape) == 3 {
			source, want = Expert(source, 1), want[len(want)/2:]
		}
		if got, err := onDevice(t, source); err != nil || !bytes.Equal(got, want) {
			t.Errorf("%s: the device holds other values (%v)", c.name, err)
		}
	}
}

// stored is a tensor whose bytes are all the same.
type stored struct {
	name, dtype string
	fill        byte
	shape       []int
}

func checkpointOf(t *testing.T, tensors []stored) Set {
	var fields []string
	var data []byte
	for _, s := range tensors {
		count, _ := valueCount(s.shape)
		begin := len(data)
		data = append(data, slices.Repeat([]byte{s.fill}, int(count*bitsPerValue[s.dtype]/8))...)
		fields = append(fields, fmt.Sprintf(`%q:{"dtype":%q,"shape":%s,"data_offsets":[%d,%d]}`,
			s.name, s.dtype, strings.ReplaceAll(fmt.Sprint(s.shape), " ", ","), begin, len(data)))
	}
	return open(t, folder(t, map[string][]byte{SingleFile: safetensors("{"+strings.Join(fields, ",")+"}", data)}))
}

func TestABadMinifloatIsRefusedByName(t *testing.T) {
	codes, scales := stored{"up", "F8_E4M3", 1, []int{6, 64}}, stored{"up_scale_inv", "F32", 0x3c, []int{1, 1}}
	blocks, exponents := stored{"up_blocks", "U8", 1, []int{6, 2, 16}}, stored{"up_scales", "U8", 127, []int{6, 2}}
	for want, tensors := range map[string][]stored{
		"there is no up_scale_inv":           {codes},
		"dtype F8_E5M2 is not supported":     {{"up", "F8_E5M2", 1, codes.shape}, scales},
		"dtype U8 is not supported for":      {codes, {"up_scale", "U8", 1, scales.shape}},
		"shape [4 1] does not cut":           {codes, {"up_scale", "F32", 1, []int{4, 1}}},
		"shape [1 0] does not cut":           {codes, {"up_scale", "F32", 1, []int{1, 0}}},
		"shape [1 1 2] does not cut":         {codes, {"up_scale", "F32", 1, []int{1, 1, 2}}},
		"not a number":                       {{"up", "F8_E4M3", 0xff, codes.shape}, scales},
		"up_scale_inv holds the scale NaN":   {codes, {"up_scale_inv", "F32", 0xff, scales.shape}},
		"up_scale_inv holds the scale 3.39":  {codes, {"up_scale_inv", "F32", 0x7f, scales.shape}},
		"up_scales: ":                        {blocks},
		"shape [6 3], want [6 2]":            {blocks, {"up_scales", "U8", 1, []int{6, 3}}},
		"shape [6 32], want [6 2 16]":        {{"up_blocks", "U8", 1, []int{6, 32}}, exponents},
		"dtype I8, but MXFP4 is stored as":   {{"up_blocks", "I8", 1, blocks.shape}, exponents},
		"its _scales hold the exponent 255,": {blocks, {"up_scales", "U8", 255, exponents.shape}},
	} {
		source, err := checkpointOf(t, tensors).Source("up", 6, 64)
		if err == nil {
			_, err = onDevice(t, source)
		}
		wantError(t, err, " up", want)
	}
}
