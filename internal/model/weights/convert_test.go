package weights

import (
	"bytes"
	"encoding/binary"
	"errors"
	"io"
	"math"
	"math/rand/v2"
	"slices"
	"testing"

	"baton/internal/device"
	"baton/internal/testmodel"
)

var dtypes = []device.DType{device.F32, device.F16, device.BF16}

func half(bits uint16, dtype device.DType) float32 {
	return decode(binary.LittleEndian.AppendUint16(nil, bits), dtype)
}

func rounded(x float32, dtype device.DType) uint16 {
	var b [2]byte
	encode(b[:], dtype, x)
	return binary.LittleEndian.Uint16(b[:])
}

func TestFloat16MatchesItsDefinition(t *testing.T) {
	for bits := range uint16(float16Infinity) {
		exponent, fraction := int(bits>>10), float64(bits&0x3ff)/1024
		want := math.Ldexp(1+fraction, exponent-15)
		if exponent == 0 {
			want = math.Ldexp(fraction, -14)
		}
		if got := half(bits, device.F16); float64(got) != want || half(bits|0x8000, device.F16) != -got {
			t.Fatalf("%#04x is %g, want %g", bits, got, want)
		}
	}
}

// Every value, and each side of every midpoint between two of them.
func TestRoundsToNearestEven(t *testing.T) {
	for dtype, infinity := range map[device.DType]uint16{device.F16: 0x7c00, device.BF16: 0x7f80} {
		for low := range infinity - 1 {
			a, b := half(low, dtype), half(low+1, dtype)
			middle := a + (b-a)/2
			for x, want := range map[float32]uint16{a: low, math.Nextafter32(middle, a): low, middle: low + low&1, math.Nextafter32(middle, b): low + 1} {
				if got := rounded(x, dtype); got != want || rounded(-x, dtype) != want|0x8000 {
					t.Fatalf("%s of %g is %#04x, want %#04x", dtype, x, got, want)
				}
			}
		}
		if got := half(rounded(float32(math.Inf(-1)), dtype), dtype); !math.IsInf(float64(got), -1) {
			t.Errorf("%s of -Inf is %g", dtype, got)
		}
		if got := half(rounded(math.Float32frombits(0x7f800001), dtype), dtype); !math.IsNaN(float64(got)) {
			t.Errorf("%s of NaN is %g", dtype, got)
		}
	}
}

func TestConvertChangesValuesAndDigestOnlyWhenItMust(t *testing.T) {
	const name = "model.embed_tokens.weight" // larger than the scratch buffer
	set := open(t, testmodel.Dir(t, "qwen2"))
	exact := values(t, set, name, 384, 64)
	digests := map[string]bool{digest(t, set): true, digest(t, Convert(set, device.F32)): true}
	for _, dtype := range []device.DType{device.F16, device.BF16} {
		narrow := Convert(set, dtype)
		digests[digest(t, narrow)] = true
		want := make([]float32, len(exact))
		for i, x := range exact {
			want[i] = half(rounded(x, dtype), dtype)
		}
		source, err := narrow.Source(name, 384, 64)
		must(t, err)
		whole := make([]byte, 2*len(exact))
		_, err = source.Data.ReadAt(whole, 0)
		must(t, err)
		if pieces, _ := readAll(t, narrow, name, 384, 64); source.DType != dtype || !bytes.Equal(whole, pieces) {
			t.Errorf("%s read at once differs", dtype)
		}
		if !slices.Equal(values(t, Convert(narrow, device.F32), name, 384, 64), want) {
			t.Errorf("%s has wrong values", dtype)
		}
	}
	if len(digests) != 3 {
		t.Errorf("got %d digests, want one for each precision", len(digests))
	}
}

func TestConvertNeverRoundsTheBiasThatChoosesExperts(t *testing.T) {
	const name, bias = "model.layers.3.mlp.gate.e_score_correction_bias", 4.9371
	file := vectorFile(name, "F32", 1, binary.LittleEndian.AppendUint32(nil, math.Float32bits(bias)))
	if got := values(t, Convert(open(t, folder(t, map[string][]byte{SingleFile: file})), device.BF16), name, 1); got[0] != bias {
		t.Errorf("%g became %g", bias, got[0])
	}
}

func TestConvertRefusesToOverflow(t *testing.T) {
	for x, fits := range map[float32]bool{65519: true, -65520: false, float32(math.Inf(1)): true} {
		file := vectorFile("big", "F32", 1, binary.LittleEndian.AppendUint32(nil, math.Float32bits(x)))
		source, err := Convert(open(t, folder(t, map[string][]byte{SingleFile: file})), device.F16).Source("big", 1)
		must(t, err)
		if _, err = source.Data.ReadAt(make([]byte, 2), 0); fits {
			must(t, err)
		} else {
			wantError(t, err, "big holds -65520", "float16", "dtype")
		}
	}
}

func TestComputedDataIsTheSameAtAnyOffset(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	for _, dtype := range dtypes {
		for _, set := range []Set{Dummy(dtype), Convert(Dummy(device.BF16), dtype)} {
			whole, _ := readAll(t, set, "w", 7, 13)
			source, err := set.Source("w", 7, 13)
			must(t, err)
			for range 2000 {
				offset, size := random.IntN(len(whole)+8), 1+random.IntN(90)
				got, want := make([]byte, size), make([]byte, size)
				n, err := source.Data.ReadAt(got, int64(offset))
				wantN, wantErr := bytes.NewReader(whole).ReadAt(want, int64(offset))
				if n != wantN || errors.Is(err, io.EOF) != (wantErr != nil) || !bytes.Equal(got, want) {
					t.Fatalf("%s: %d bytes at %d: got %x, %v; want %x, %v", dtype, size, offset, got[:n], err, want[:wantN], wantErr)
				}
			}
		}
	}
}
