//go:build integration

package text_test

import (
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"testing"

	"baton/internal/text/tokenizer"
)

// record runs a script of tools/, and reads what it wrote. The first run also fetches the
// tokenizers, into the user's cache folder.
func record[T any](tb testing.TB, script string) T {
	python := os.Getenv("BATON_TEST_PYTHON")
	if python == "" {
		tb.Fatal("BATON_TEST_PYTHON is not set: run make integration")
	}
	cache := filepath.Join(must(os.UserCacheDir())(tb), "baton-dev", "tokenizers")
	out := filepath.Join(tb.TempDir(), "recorded.json")
	if log, err := exec.CommandContext(tb.Context(), python, "-B", "../../tools/"+script, cache, out).CombinedOutput(); err != nil {
		tb.Fatalf("%s: %v\n%s", script, err, log)
	}
	return readJSON[T](tb, out)
}

// recordRealModels has transformers work through the cases.
func recordRealModels(tb testing.TB) recording { return record[recording](tb, "text_reference.py") }

func TestRealTokenizersMatchTransformers(t *testing.T) {
	r := recordRealModels(t)
	if len(r.Models) != 8 {
		t.Fatalf("%d models were recorded, want 8", len(r.Models))
	}
	for _, m := range r.Models {
		t.Run(m.Name, func(t *testing.T) { compare(t, r, m) })
		if pre, ok := ggufPre[m.Name]; ok {
			t.Run(m.Name+" as GGUF", func(t *testing.T) { compareGGUF(t, writeGGUF(t, m.Dir, pre), m.Dir, r) })
		}
	}
}

var ggufPre = map[string]string{"smollm2": "smollm", "gpt2": "gpt-2", "llama3_1": "llama-bpe", "qwen3": "qwen2", "llama2": "spm"}

// writeGGUF has the gguf package write a folder's tokenizer.
func writeGGUF(t *testing.T, dir, pre string) string {
	out := filepath.Join(t.TempDir(), "vocabulary.gguf")
	if log, err := exec.CommandContext(t.Context(), os.Getenv("BATON_TEST_PYTHON"), "-B", "../../tools/gguf_convert.py", dir, pre, out).CombinedOutput(); err != nil {
		t.Fatalf("gguf_convert.py: %v\n%s", err, log)
	}
	return out
}

func BenchmarkRealTokenizers(b *testing.B) {
	r := recordRealModels(b)
	prose := strings.Join(r.Prose, "")
	for _, m := range r.Models {
		b.Run(m.Name+"/load", func(b *testing.B) {
			b.ReportAllocs()
			for b.Loop() {
				must(tokenizer.Load(m.Dir))(b)
			}
		})
		b.Run(m.Name+"/encode", func(b *testing.B) {
			tok := must(tokenizer.Load(m.Dir))(b)
			b.SetBytes(int64(len(prose)))
			for b.Loop() {
				tok.Encode(prose, true)
			}
			b.ReportMetric(m.MBPerS, "transformers-MB/s")
		})
	}
}
