package testmodel

import (
	"os"
	"path/filepath"
	"strings"
	"testing"
)

// GGUF returns a writable copy of a file that tools/make_test_gguf.py wrote with the gguf package:
//
//   - each of Names, with the checkpoint's values. llama3 is the first of two parts, and
//     only llama and gpt2 have a vocabulary.
//   - llama-mixed: layer 0 in Q4_0; in layer 1 the keys in Q4_1, the values in Q5_0 and
//     the MLP's up in Q5_1; all other matrices in Q8_0.
//   - spm: no model, only the byte-fallback tokenizer of package text's tests, with scores.
func GGUF(tb testing.TB, name string) (path string) {
	tb.Helper()
	entries, err := files.ReadDir("testdata/gguf")
	if err != nil {
		tb.Fatal(err)
	}
	dir := tb.TempDir()
	for _, entry := range entries {
		if entry.Name() != name+".gguf" && !strings.HasPrefix(entry.Name(), name+"-0000") {
			continue
		}
		data, err := files.ReadFile("testdata/gguf/" + entry.Name())
		if err == nil {
			err = os.WriteFile(filepath.Join(dir, entry.Name()), data, 0o600)
		}
		if err != nil {
			tb.Fatal(err)
		}
		if path == "" {
			path = filepath.Join(dir, entry.Name())
		}
	}
	if path == "" {
		tb.Fatalf("no GGUF file is named %q", name)
	}
	return path
}

// Patch overwrites a file's bytes, from so many after the first occurrence of marker.
func Patch(tb testing.TB, path, marker string, skip int, with string) {
	tb.Helper()
	data, err := os.ReadFile(path)
	at := strings.Index(string(data), marker)
	if err != nil || at < 0 {
		tb.Fatalf("%s lacks %q (%v)", path, marker, err)
	}
	copy(data[at+len(marker)+skip:], with)
	if err := os.WriteFile(path, data, 0o600); err != nil {
		tb.Fatal(err)
	}
}
