package weights

import (
	"bytes"
	"encoding/binary"
	"fmt"
	"io"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"baton/internal/device"
	"baton/internal/testmodel"
)

// TestMain keeps remembered hashes out of the user's cache.
func TestMain(m *testing.M) {
	dir, err := os.MkdirTemp("", "weights")
	if err != nil || os.Setenv("HOME", dir) != nil || os.Setenv("XDG_CACHE_HOME", dir) != nil {
		panic("cannot set up a cache folder")
	}
	defer func() { _ = os.RemoveAll(dir) }()
	m.Run()
}

func must(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantError(t *testing.T, err error, parts ...string) {
	t.Helper()
	for _, part := range parts {
		if err == nil || !strings.Contains(err.Error(), part) || strings.Contains(err.Error(), "\n") {
			t.Errorf("got error %v, want one line with %q", err, part)
		}
	}
}

func safetensors(header string, data []byte) []byte {
	return append(append(binary.LittleEndian.AppendUint64(nil, uint64(len(header))), header...), data...)
}

func vectorFile(name, dtype string, count int, data []byte) []byte {
	return safetensors(fmt.Sprintf(`{%q:{"dtype":%q,"shape":[%d],"data_offsets":[0,%d]}}`, name, dtype, count, len(data)), data)
}

func folder(t *testing.T, files map[string][]byte) string {
	dir := t.TempDir()
	for name, data := range files {
		must(t, os.WriteFile(filepath.Join(dir, name), data, 0o644))
	}
	return dir
}

func open(t *testing.T, dir string) Set {
	t.Helper()
	set, err := Open(dir)
	must(t, err)
	t.Cleanup(func() { must(t, set.Close()) })
	return set
}

func digest(t *testing.T, set Set) string {
	t.Helper()
	d, err := set.Digest()
	must(t, err)
	return d
}

func readAll(t *testing.T, set Set, name string, shape ...int) ([]byte, device.DType) {
	t.Helper()
	source, err := set.Source(name, shape...)
	must(t, err)
	data, err := io.ReadAll(io.NewSectionReader(source.Data, 0, 1<<40))
	must(t, err)
	return data, source.DType
}

func values(t *testing.T, set Set, name string, shape ...int) []float32 {
	t.Helper()
	data, dtype := readAll(t, set, name, shape...)
	out := make([]float32, len(data)/dtype.Size())
	for i := range out {
		out[i] = decode(data[i*dtype.Size():], dtype)
	}
	return out
}

func TestReadsWhatTransformersSaved(t *testing.T) {
	for name, want := range map[string]device.DType{"llama": device.BF16, "llama3": device.F16, "qwen2": device.F32} {
		set := open(t, testmodel.Dir(t, name))
		if data, dtype := readAll(t, set, "model.embed_tokens.weight", 384, 64); dtype != want || len(data) != 384*64*want.Size() {
			t.Errorf("%s: %d bytes of %s", name, len(data), dtype)
		}
		// Only the norms were drawn from this range, so a wrong offset shows.
		for _, x := range values(t, set, "model.layers.1.input_layernorm.weight", 64) {
			if x < 0.59 || x > 1.61 {
				t.Fatalf("%s: norm weight %g", name, x)
			}
		}
		if untied := name == "llama3"; set.Has("lm_head.weight") != untied {
			t.Errorf("%s: Has(lm_head.weight) = %v", name, !untied)
		}
	}
}

func TestSourceErrorsNameTensorAndFile(t *testing.T) {
	header := `{"__metadata__":{"format":"pt"},"mask":{"dtype":"BOOL","shape":[2],"data_offsets":[0,2]},` +
		`"new":{"dtype":"F3","shape":[1],"data_offsets":[2,3]},"w":{"dtype":"F16","shape":[1,2],"data_offsets":[3,7]}} `
	set := open(t, folder(t, map[string][]byte{SingleFile: safetensors(header, []byte("mmnwxyz"))}))
	if data, _ := readAll(t, set, "w", 1, 2); string(data) != "wxyz" {
		t.Errorf("w = %q", data)
	}
	_, err := set.Source("w", 2, 1)
	wantError(t, err, "load w", SingleFile, "shape [1 2], want [2 1]")
	_, err = set.Source("mask", 2)
	wantError(t, err, "load mask", SingleFile, "BOOL is not supported")
	_, err = set.Source("absent", 2)
	wantError(t, err, "load absent", SingleFile)
}

func corruptFiles() map[string][]byte {
	one := func(fields string) []byte { return safetensors(`{"a":{`+fields+`}}`, make([]byte, 4)) }
	two := func(offsets string) []byte {
		return safetensors(`{"a":{"dtype":"F32","shape":[1],"data_offsets":[0,4]},"b":{"dtype":"F32","shape":[1],"data_offsets":`+offsets+`}}`, make([]byte, 12))
	}
	return map[string][]byte{
		"cut short at 0 bytes":          {},
		"does not begin like":           []byte("<!DOCTYPE html>"),
		"header length 0":               make([]byte, 64),
		"git lfs pull":                  []byte("version https://git-lfs.github.com/spec/v1\n"),
		"not a JSON object":             safetensors(`[]`, nil),
		"duplicate":                     safetensors(`{"a":{},"a":{}}`, nil),
		"is malformed":                  one(`"dtype":"F32","shape":[1.5],"data_offsets":[0,4]`),
		"needs a dtype":                 one(`"dtype":"F32","data_offsets":[0,4]`),
		"data_offsets [4 0]":            one(`"dtype":"F32","shape":[1],"data_offsets":[4,0]`),
		"data_offsets [-4 0]":           one(`"dtype":"F32","shape":[1],"data_offsets":[-4,0]`),
		"[0 9223372036854775807]":       one(`"dtype":"X","shape":[1],"data_offsets":[0,9223372036854775807]`),
		"impossible shape [-1 -1]":      one(`"dtype":"F32","shape":[-1,-1],"data_offsets":[0,4]`),
		"impossible shape [46116860184": one(`"dtype":"F32","shape":[4611686018427387905],"data_offsets":[0,4]`),
		"of F32 needs 8":                one(`"dtype":"F32","shape":[2],"data_offsets":[0,4]`),
		`"a" and "b" overlap`:           two(`[2,6]`),
		"belong to no tensor":           two(`[8,12]`),
		"4 bytes after its last":        two(`[4,8]`),
	}
}

func TestOpenRefusesCorruptFiles(t *testing.T) {
	for cause, data := range corruptFiles() {
		dir := folder(t, map[string][]byte{SingleFile: data})
		_, err := Open(dir)
		wantError(t, err, filepath.Join(dir, SingleFile), cause, "copy it again")
	}
}

func TestEveryCutIsCaught(t *testing.T) {
	whole := vectorFile("a", "F32", 4, make([]byte, 16))
	for size := range len(whole) {
		_, err := readHeader(bytes.NewReader(whole[:size]), int64(size))
		wantError(t, err, "cut short")
	}
}

func TestOpenRefusesBadFolders(t *testing.T) {
	a, b := vectorFile("a", "F16", 1, []byte("aa")), vectorFile("b", "F16", 1, []byte("bb"))
	index := func(second string) []byte {
		return fmt.Appendf(nil, `{"weight_map":{"a":"1.safetensors","b":%q}}`, second)
	}
	for cause, files := range map[string]map[string][]byte{
		"load_format: dummy":           {"config.json": nil},
		"convert pytorch_model.bin":    {"pytorch_model.bin": nil},
		"to serve a GGUF file":         {"tiny.gguf": nil},
		"copy the index":               {"1.safetensors": a},
		"not a shard index":            {IndexFile: []byte(`{"weight_map"`)},
		"weight_map is missing":        {IndexFile: []byte(`{}`)},
		`"../2.safetensors" is not a`:  {IndexFile: index("../2.safetensors")},
		`"/tmp/2.safetensors" is not`:  {IndexFile: index("/tmp/2.safetensors")},
		"not a .safetensors file":      {IndexFile: index("config.json")},
		"2.safetensors is missing":     {IndexFile: index("2.safetensors"), "1.safetensors": a},
		"2.safetensors is corrupt":     {IndexFile: index("2.safetensors"), "1.safetensors": a, "2.safetensors": b[:len(b)-1]},
		`"a" is in both`:               {IndexFile: index("2.safetensors"), "1.safetensors": a, "2.safetensors": a},
		"1.safetensors, which lacks i": {IndexFile: index("2.safetensors"), "1.safetensors": b, "2.safetensors": a},
	} {
		dir := folder(t, files)
		_, err := Open(dir)
		wantError(t, err, dir, cause)
	}
}

func FuzzReadHeader(f *testing.F) {
	for _, data := range corruptFiles() {
		f.Add(data)
	}
	f.Add(vectorFile("a", "BF16", 2, make([]byte, 4)))
	f.Fuzz(func(t *testing.T, data []byte) {
		entries, _ := readHeader(bytes.NewReader(data), int64(len(data)))
		covered := int64(lengthBytes)
		for _, e := range entries {
			if e.begin < covered || e.end < e.begin || e.end > int64(len(data)) {
				t.Fatalf("accepted %+v in a file of %d bytes", e, len(data))
			}
			count, _ := valueCount(e.shape)
			if dtype, ok := loadable[e.dtype]; ok && count*int64(dtype.Size()) != e.end-e.begin {
				t.Fatalf("accepted %+v, whose shape is not its size", e)
			}
			covered = e.end
		}
	})
}

func FuzzParseIndex(f *testing.F) {
	f.Add([]byte(`{"metadata":{},"weight_map":{"a":"sub/1.safetensors"}}`))
	f.Add([]byte(`{"weight_map":{"a":"sub/../../1.safetensors"}}`))
	f.Fuzz(func(t *testing.T, data []byte) {
		index, _ := ParseIndex(data)
		for _, shard := range index.Shards() {
			if filepath.Join("/model", shard) != "/model/"+shard {
				t.Fatalf("accepted shard %q", shard)
			}
		}
	})
}
