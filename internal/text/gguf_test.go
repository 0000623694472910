package text_test

import (
	"encoding/json/jsontext"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"baton/internal/testmodel"
	"baton/internal/text/chat"
	"baton/internal/text/tokenizer"
)

func folderOf(t *testing.T, files map[string]string) string {
	dir := t.TempDir()
	for name, content := range files {
		if err := os.WriteFile(filepath.Join(dir, name), []byte(content), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// compareGGUF holds a GGUF file to its folder's template, and to its tokenizer.json as that is written.
func compareGGUF(t *testing.T, file, dir string, r recording) {
	plain := folderOf(t, map[string]string{"tokenizer.json": must(tokenizer.Export(dir))(t)["tokenizer.json"]})
	got, want := must(tokenizer.Load(file))(t), must(tokenizer.Load(plain))(t)
	texts := append(r.Texts, r.Prose...)
	if template, err := chat.Load(dir, ""); err == nil {
		in := chat.Input{Messages: jsontext.Value(`[{"role":"user","content":"Hello  12"}]`), AddGenerationPrompt: true, Now: r.Now}
		prompt := must(template.Render(in))(t)
		if rendered := must(must(chat.Load(file, ""))(t).Render(in))(t); rendered != prompt {
			t.Errorf("the prompt is %q, want %q", rendered, prompt)
		}
		texts = append(texts, prompt)
	}
	for _, text := range texts {
		ids := want.Encode(text, true)
		compareIDs(t, text, got.Encode(text, true), ids)
		compareText(t, got, ids, true, want.Decode(ids, true))
	}
}

func TestGGUFTokenizersMatchTheirOriginals(t *testing.T) {
	r := readJSON[recording](t, "testdata/recorded.json")
	for name, dir := range map[string]string{"llama": testmodel.Dir(t, "llama"), "gpt2": testmodel.Dir(t, "gpt2"), "spm": "testdata/fallback"} {
		t.Run(name, func(t *testing.T) {
			file := testmodel.GGUF(t, name)
			compareGGUF(t, file, dir, r)
			exported := folderOf(t, must(tokenizer.Export(file))(t))
			if must(tokenizer.Load(exported))(t).Digest() != must(tokenizer.Load(file))(t).Digest() {
				t.Error("a router would get another tokenizer")
			}
		})
	}
}

func TestAGGUFTokenizerThatCouldBeWrongIsRefused(t *testing.T) {
	for _, c := range []struct {
		file, marker string
		skip         int
		with, want   string
	}{
		{"llama", "tokenizer.ggml.pre", 12, "novel", `"novel" is unknown`},
		{"llama", "tokenizer.ggml.pr", 0, "x", `"" is unknown`},
		{"llama", "tokenizer.ggml.model", 12, "bert", `"bert" is not supported`},
		{"llama", "bos_token_id", 6, "\x01", "bos_token_id is 65536"},
		{"spm", "tokenizer.ggml.score", 0, "x", "and 0 scores"},
	} {
		path := testmodel.GGUF(t, c.file)
		testmodel.Patch(t, path, c.marker, c.skip, c.with)
		if _, err := tokenizer.Load(path); err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), "--tokenizer") {
			t.Errorf("got error %v, want one with %q and the remedy", err, c.want)
		}
	}
}
