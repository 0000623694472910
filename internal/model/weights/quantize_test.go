package weights

import (
	"bytes"
	"io"
	"math"
	"slices"
	"strings"
	"testing"

	"baton/internal/device"
	"baton/internal/testmodel"
)

func allOf(source device.Source) ([]byte, error) {
	return io.ReadAll(io.NewSectionReader(source.Data, 0, math.MaxInt64))
}

// storedAndQuantized returns a tensor of the mixed GGUF file, and of its checkpoint.
func storedAndQuantized(t *testing.T, name string, shape ...int) (stored, quantized device.Source) {
	var sources []device.Source
	for _, path := range []string{testmodel.Dir(t, "llama"), testmodel.GGUF(t, "llama-mixed")} {
		set, err := Open(path)
		if err != nil {
			t.Fatal(err)
		}
		t.Cleanup(func() { _ = set.Close() })
		source, err := set.Source(name, shape...)
		if err != nil {
			t.Fatal(err)
		}
		sources = append(sources, source)
	}
	return sources[0], sources[1]
}

func TestQuantizeGivesTheBitsOfTheGGUFPackage(t *testing.T) {
	for name, shape := range map[string][]int{
		"model.embed_tokens.weight": {384, 64}, "model.layers.1.self_attn.q_proj.weight": {64, 64}, "model.layers.1.mlp.down_proj.weight": {64, 96},
		"model.layers.0.self_attn.k_proj.weight": {32, 64}, "model.layers.0.mlp.up_proj.weight": {96, 64}, "model.layers.0.mlp.down_proj.weight": {64, 96},
	} {
		stored, reference := storedAndQuantized(t, name, shape...)
		ours, err := Quantize(stored, reference.DType)
		if err != nil {
			t.Fatal(err)
		}
		got, err := allOf(ours)
		if want, _ := allOf(reference); err != nil || len(got) == 0 || !bytes.Equal(got, want) {
			t.Errorf("%s in %s differs (%v)", name, reference.DType, err)
		}
	}
}

func TestQ4_1IsReadAsTheSameValuesInQ5_1(t *testing.T) {
	stored, widened := storedAndQuantized(t, "model.layers.1.self_attn.k_proj.weight", 32, 64)
	values, _ := Floats(stored)
	blocks, err := allOf(widened)
	if err != nil || widened.DType != device.Q5_1 || len(blocks) != device.Q5_1.Bytes(len(values)) {
		t.Fatalf("%d bytes of %s, %v", len(blocks), widened.DType, err)
	}
	for i, want := range values {
		block, j := blocks[i/32*24:], i%32
		level := block[8+j%16]>>(j/16*4)&15 | block[4+j/8]>>(j%8)&1<<4
		scale := decode(block, device.F16)
		if got := scale*float32(level) + decode(block[2:], device.F16); math.Abs(float64(got-want)) > 0.52*float64(scale) {
			t.Fatalf("value %d is %g, want about %g", i, got, want)
		}
	}
}

func quantizeBlock(dtype device.DType, values ...float32) ([]byte, error) {
	raw := make([]byte, 4*blockValues)
	for i, x := range values {
		encode(raw[4*i:], device.F32, x)
	}
	source, _ := Quantize(device.Source{DType: device.F32, Shape: []int{1, blockValues}, Data: bytes.NewReader(raw)}, dtype)
	return allOf(source)
}

func TestQuantizeAtTheEdges(t *testing.T) {
	got, _ := quantizeBlock(device.Q8_0, 127, 0.5, -0.5, 2.5, -126.5, math.Nextafter32(0.5, 0), math.Nextafter32(2.5, 0))
	if want := []byte{0, 0x3c, 127, 1, 255, 3, 129, 0, 2}; !bytes.HasPrefix(got, want) {
		t.Errorf("halves give %v, want %v", got, want)
	}
	if got, _ = quantizeBlock(device.Q4_0, -8, 8); !bytes.HasPrefix(got, []byte{0, 0x3c, 0x80, 0x8f}) {
		t.Errorf("two extremes give %x, want the first to set the scale", got)
	}
	if got, _ = quantizeBlock(device.Q8_0, 1e-40); !slices.Equal(got, make([]byte, 34)) {
		t.Errorf("a vanishing block gives %x", got)
	}
	for _, x := range []float64{math.NaN(), math.Inf(-1), 1e8} {
		if _, err := quantizeBlock(device.Q4_0, 1, float32(x)); err == nil || !strings.Contains(err.Error(), "leave out quantization") {
			t.Errorf("%g gives error %v", x, err)
		}
	}
}
