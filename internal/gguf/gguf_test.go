package gguf_test

import (
	"bytes"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"baton/internal/gguf"
	"baton/internal/testmodel"
)

func check(tb testing.TB, err error) {
	tb.Helper()
	if err != nil {
		tb.Fatal(err)
	}
}

func wantError(t *testing.T, path, want string) {
	t.Helper()
	if _, err := gguf.Read(path); err == nil || !strings.Contains(err.Error(), want) {
		t.Errorf("got error %v, want one with %q", err, want)
	}
}

func TestReadsWhatTheGGUFPackageWrote(t *testing.T) {
	m, err := gguf.Read(testmodel.GGUF(t, "llama-mixed"))
	check(t, err)
	down := m.Tensors["blk.0.ffn_down.weight"]
	if len(m.Tensors) != 20 || down.Type.String() != "Q4_0" || !slices.Equal(down.Shape, []int{64, 96}) || down.Size != 64*3*18 {
		t.Errorf("%d tensors, among them %+v", len(m.Tensors), down)
	}
	if m.Int("llama.block_count", 0) != 2 || m.Float("llama.attention.layer_norm_rms_epsilon", 0) != 1e-6 || m.Int("absent", 7) != 7 ||
		!m.Bool("tokenizer.ggml.add_bos_token", false) || m.Texts(gguf.TokensKey)[1] != "</s>" || !slices.Equal(m.EndTokens(), []int{1, 5}) || m.Err() != nil {
		t.Errorf("the metadata is misread (%v)", m.Err())
	}
	if m.Int("general.architecture", 7) != 7 || m.Err() == nil {
		t.Error("a string passes for a number")
	}
}

func TestACutFileIsRefusedWhereverItIsCut(t *testing.T) {
	data, err := os.ReadFile(testmodel.GGUF(t, "llama-mixed"))
	check(t, err)
	whole, err := gguf.ReadHeader(bytes.NewReader(data), int64(len(data)))
	check(t, err)
	wantCut := func(size int64, want string) {
		if _, err := gguf.ReadHeader(bytes.NewReader(data[:size]), size); err == nil || !strings.Contains(err.Error(), "cut short") || !strings.Contains(err.Error(), want) {
			t.Fatalf("cut at %d: got %v, want it to name %q", size, err, want)
		}
	}
	for size := int64(0); size < whole.Tensors[0].Offset; size += 7 {
		wantCut(size, "")
	}
	for _, tensor := range whole.Tensors {
		wantCut(tensor.Offset+tensor.Size-1, tensor.Name)
	}
}

func TestAnInconsistentFileIsRefused(t *testing.T) {
	// A matrix's entry is its name, 4 bytes of rank, 16 of shape, 4 of type and 8 of offset.
	const matrix, huge = "blk.0.ffn_up.weight", "\xff\xff\xff\xff\xff\xff\xff\x7f"
	for _, c := range []struct {
		marker     string
		skip       int
		with, want string
	}{
		{"", 0, "GGML", "does not begin like"},
		{"", 0, "version ", "Git LFS"},
		{"GGUF", 0, "\x00\x00\x00\x03", "little-endian"},
		{"GGUF", 4, huge, "tensors, and the limit"},
		{"GGUF", 12, huge, "keys, and the limit"},
		{"general.architecture", 0, "\x63", "value type 99"},
		{"general.architecture", 4, huge, "cut short"},
		{gguf.TokensKey, 4, "\x09", "value type 9"},
		{gguf.TokensKey, 8, huge, "elements, and the limit"},
		{"tokenizer.ggml.b", -1, "e", "occurs twice"},
		{matrix, 0, "\x09", `9 dimensions, in the entry of tensor`},
		{matrix, 4, huge, matrix},
		{matrix, 4, "\x21", "not whole blocks of Q4_0"},
		{matrix, 20, "\x08", `"` + matrix + `" and`},
		{matrix, 24, "\x01", matrix + `" has offset`},
		{matrix, 24, "\xe0" + huge[1:], `before the end of tensor "` + matrix},
		{matrix, -15, "1", "twice"},
	} {
		path := testmodel.GGUF(t, "llama-mixed")
		testmodel.Patch(t, path, c.marker, c.skip, c.with)
		wantError(t, path, c.want)
	}
}

func TestASplitFileIsReadFromAnyPartAndOnlyWhole(t *testing.T) {
	parts := gguf.Parts(testmodel.GGUF(t, "llama3"))
	m, err := gguf.Read(parts[1])
	check(t, err)
	if len(m.Files) != 2 || len(m.Tensors) <= len(m.Files[0].Tensors) || m.Text("general.architecture") != "llama" {
		t.Errorf("%d parts and %d tensors", len(m.Files), len(m.Tensors))
	}
	testmodel.Patch(t, parts[0], "split.tensors.count", 4, "\x63")
	wantError(t, parts[0], "promises 99 tensors")
	renamed := filepath.Join(t.TempDir(), "renamed.gguf")
	check(t, os.Rename(parts[1], renamed))
	wantError(t, renamed, "is part 2 of 2")
	wantError(t, parts[0], parts[1]+" is missing")
}

func FuzzReadHeader(f *testing.F) {
	for _, name := range []string{"llama-mixed", "qwen3"} {
		data, err := os.ReadFile(testmodel.GGUF(f, name))
		check(f, err)
		h, err := gguf.ReadHeader(bytes.NewReader(data), int64(len(data)))
		check(f, err)
		f.Add(data[:h.Tensors[0].Offset], uint32(len(data)))
	}
	f.Fuzz(func(t *testing.T, header []byte, size uint32) {
		file := make([]byte, size%(1<<18))
		copy(file, header)
		h, err := gguf.ReadHeader(bytes.NewReader(file), int64(len(file)))
		if err != nil {
			return
		}
		h.EndTokens()
		h.Floats(gguf.TokenTypesKey)
		var end int64
		for _, tensor := range h.Tensors {
			if tensor.Offset < end || tensor.Size < 0 || tensor.Offset+tensor.Size > int64(len(file)) {
				t.Fatalf("accepted %+v in %d bytes", tensor, len(file))
			}
			end = tensor.Offset + tensor.Size
		}
	})
}
