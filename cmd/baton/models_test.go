package main

import (
	"bytes"
	"crypto/sha1"
	"fmt"
	"net/http"
	"net/http/httptest"
	"os"
	"path"
	"strings"
	"testing"
	"time"

	"baton/internal/testmodel"
	"baton/internal/testproc"
)

// oneFileHub is a stand-in for a hub whose every model has only this file. Asking for another fails the test.
func oneFileHub(t *testing.T, name string, content []byte) (url string) {
	server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, r *http.Request) {
		if path.Base(r.URL.Path) != name {
			t.Errorf("asked for %s", r.URL.Path)
		}
		w.Header().Set("X-Repo-Commit", strings.Repeat("c", 40))
		w.Header().Set("ETag", fmt.Sprintf(`"%x"`, sha1.Sum(fmt.Appendf(nil, "blob %d\x00%s", len(content), content))))
		http.ServeContent(w, r, name, time.Time{}, bytes.NewReader(content))
	}))
	t.Cleanup(server.Close)
	return server.URL
}

func TestAModelThatCannotRunIsRefusedBeforeItsWeightsAreFetched(t *testing.T) {
	t.Parallel()
	patched := func(name, marker string, skip int, with string) string {
		file := testmodel.GGUF(t, name)
		testmodel.Patch(t, file, marker, skip, with)
		content, err := os.ReadFile(file)
		if err != nil {
			t.Fatal(err)
		}
		return string(content)
	}
	const huge = `{"model_type":"mixtral","vocab_size":1000,"num_hidden_layers":100,"hidden_size":100000,"intermediate_size":1000000,"num_attention_heads":400`
	for _, c := range []struct{ model, file, content, want string }{
		{"org/huge", "config.json", huge + "}", `the weights take 48\d{4}\.\d GB, but only \d+\.\d GB of memory is free`},
		{"org/awq", "config.json", huge + `,"quantization_config":{"quant_method":"awq"}}`, `"awq" is not supported: .*FP8.*MXFP4`},
		{"org/other:x.gguf", "x.gguf", patched("llama", "general.architecture", 12, "mamba"), `"mamba" is not supported: .* gpt2, llama, qwen2, qwen3`},
		{"org/iq:x.gguf", "x.gguf", patched("llama-mixed", "blk.0.ffn_up.weight", 20, "\x14"), `IQ4_NL, which is not supported: .*Q4_K_M`},
	} {
		for _, command := range []string{"serve", "up"} {
			home := t.TempDir()
			wantOneMessage(t, testproc.StartCommand(t, isolated(home, oneFileHub(t, c.file, []byte(c.content)), command, c.model, "--port", "0")), c.want)
			if kept := filesUnder(t, home); c.file != "config.json" && len(kept) > 0 {
				t.Errorf("%s %s has downloaded %v", command, c.model, kept)
			}
		}
	}
}
