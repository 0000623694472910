package tokenizer

import (
	"os"
	"path/filepath"
	"strings"
	"testing"

	"github.com/tidwall/sjson"
)

// kinds is the tiny tokenizers in ../testdata. The tests in the folder above compare them with transformers.
var kinds = []string{"bytelevel", "fallback"}

// edit sets a path in one of a tokenizer's files to raw JSON. An empty path stands for the whole file.
type edit struct{ file, path, value string }

func inTokenizer(path, value string) edit { return edit{"tokenizer.json", path, value} }
func inConfig(path, value string) edit    { return edit{"tokenizer_config.json", path, value} }

func editedCopy(tb testing.TB, kind string, edits ...edit) string {
	tb.Helper()
	dir := tb.TempDir()
	if err := os.CopyFS(dir, os.DirFS(filepath.Join("../testdata", kind))); err != nil {
		tb.Fatal(err)
	}
	for _, e := range edits {
		path, data := filepath.Join(dir, e.file), []byte(e.value)
		if e.path != "" {
			old, err := os.ReadFile(path)
			if err != nil {
				tb.Fatal(err)
			}
			if data, err = sjson.SetRawBytes(old, e.path, data); err != nil {
				tb.Fatal(err)
			}
		}
		if err := os.WriteFile(path, data, 0o600); err != nil {
			tb.Fatal(err)
		}
	}
	return dir
}

func load(tb testing.TB, kind string, edits ...edit) *Tokenizer {
	tb.Helper()
	tok, err := Load(editedCopy(tb, kind, edits...))
	if err != nil {
		tb.Fatal(err)
	}
	return tok
}

func TestLoadNamesWhatItRefuses(t *testing.T) {
	for _, c := range []struct {
		kind string
		edit edit
		want string
	}{
		{"bytelevel", inTokenizer("", `{"model": {"vo`), "unexpected EOF"},
		{"bytelevel", inTokenizer("", `{}`), "model.vocab"},
		{"bytelevel", inTokenizer("model", `{"type": "Unigram", "vocab": [["a", 0]]}`), `model "Unigram"`},
		{"bytelevel", inTokenizer("model.dropout", `0.1`), "dropout"},
		{"bytelevel", inTokenizer("model.end_of_word_suffix", `"</w>"`), "end_of_word_suffix"},
		{"bytelevel", inTokenizer("model.continuing_subword_prefix", `"##"`), "continuing_subword_prefix"},
		{"bytelevel", inTokenizer("model.vocab.a", `2000000000`), `token "a" has id 2000000000`},
		{"bytelevel", inTokenizer("model.merges.3", `"a nowhere"`), "model.merges[3]"},
		{"bytelevel", inTokenizer("model.merges.3", `["a"]`), "two tokens"},
		{"bytelevel", inTokenizer("model.merges.3", `7`), "/model/merges"},
		{"bytelevel", inTokenizer("model.vocab.a", `"x"`), `token "a" has id "x"`},
		{"bytelevel", inTokenizer("normalizer", `{"type": "Sequence", "normalizers": [{"type": "Precompiled"}]}`), `normalizer "Precompiled"`},
		{"bytelevel", inTokenizer("normalizer", `{"type": "Replace", "pattern": {"Regex": " +"}}`), "Replace with a Regex"},
		{"bytelevel", inTokenizer("pre_tokenizer", `{"type": "Whitespace"}`), `pre_tokenizer "Whitespace"`},
		{"bytelevel", inTokenizer("pre_tokenizer", `null`), "neither a ByteLevel"},
		{"bytelevel", inTokenizer("pre_tokenizer", `{"type": "Sequence", "pretokenizers": [{"type": "ByteLevel"}, {"type": "Digits"}]}`), "Digits after ByteLevel"},
		{"bytelevel", inTokenizer("pre_tokenizer", `{"type": "Split", "behavior": "Isolated", "pattern": {"Regex": "("}}`), "pre_tokenizer Split"},
		{"bytelevel", inTokenizer("pre_tokenizer", `{"type": "Split", "behavior": "Shuffled"}`), "Shuffled"},
		{"bytelevel", inTokenizer("post_processor.type", `"BertProcessing"`), `post_processor "BertProcessing"`},
		{"bytelevel", inTokenizer("post_processor.special_tokens", `{"<s>": {"ids": [9999]}}`), "id 9999"},
		{"bytelevel", inTokenizer("post_processor.special_tokens", `{}`), `uses "<s>"`},
		{"bytelevel", inTokenizer("post_processor.single", `[]`), "the text 0 times"},
		{"bytelevel", inTokenizer("decoder.type", `"WordPiece"`), `decoder "WordPiece"`},
		{"fallback", inTokenizer("decoder.decoders.3.stop", `1`), "Strip"},
		{"fallback", inTokenizer("model.vocab", `{"a": 0}`), "no token for byte 0x00"},
		{"fallback", inConfig("", `[`), "tokenizer_config.json"},
		{"fallback", inConfig("split_special_tokens", `true`), "split_special_tokens"},
		{"fallback", inConfig("sanitize_control_tokens", `true`), "sanitize_control_tokens"},
		{"fallback", inConfig("eos_token", `{"content": 2}`), "eos_token"},
	} {
		dir := editedCopy(t, c.kind, c.edit)
		if _, err := Load(dir); err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), dir) {
			t.Errorf("%v: got %v, want an error with the folder and %q", c.edit, err, c.want)
		}
	}
	if _, err := Load(t.TempDir()); err == nil || !strings.Contains(err.Error(), "tokenizer.json") {
		t.Errorf("empty folder: got %v", err)
	}
}

func TestDigestFollowsTheFilesAndNotTheFolder(t *testing.T) {
	original := load(t, "fallback").Digest()
	if again := load(t, "fallback").Digest(); again != original {
		t.Errorf("a copy has digest %s, the original %s", again, original)
	}
	for _, e := range []edit{
		inTokenizer("normalizer", `null`),
		inConfig("legacy", `true`),
		{"special_tokens_map.json", "", `{"pad_token": "<pad>"}`},
		{"config.json", "", `{"model_type": "qwen2"}`},
	} {
		if load(t, "fallback", e).Digest() == original {
			t.Errorf("%v leaves the digest as it was", e)
		}
	}
}

func TestEOS(t *testing.T) {
	older := edit{"special_tokens_map.json", "", `{"eos_token": {"content": "<s>"}}`}
	for want, edits := range map[string][]edit{
		"<s>":  {older},
		"</s>": {older, inConfig("added_tokens_decoder", `{}`)},
		"":     {inConfig("eos_token", `null`)},
	} {
		tok := load(t, "fallback", edits...)
		if id, ok := tok.EOS(); ok != (want != "") || string(tok.TokenBytes(id)) != want {
			t.Errorf("%v: EOS() = %d, %t, want %q", edits, id, ok, want)
		}
	}
}

// FuzzParse checks that a damaged file is refused, or else gives a tokenizer that works.
func FuzzParse(f *testing.F) {
	f.Add(`{"added_tokens": [{"content": "<s>", "lstrip": true, "normalized": true}],
		"normalizer": {"type": "Sequence", "normalizers": [{"type": "NFC"}, {"type": "Prepend", "prepend": "a"}]},
		"pre_tokenizer": {"type": "Sequence", "pretokenizers": [{"type": "Metaspace", "replacement": "b"},
			{"type": "Split", "pattern": {"Regex": "a*"}, "behavior": "Contiguous"}, {"type": "ByteLevel"}]},
		"post_processor": {"type": "TemplateProcessing", "single": [{"SpecialToken": {"id": "s"}}, {}], "special_tokens": {"s": {"ids": [3]}}},
		"decoder": {"type": "ByteLevel"},
		"model": {"vocab": {"a": 0, "b": 1, "ab": 2, "aa": 3}, "merges": ["a b", ["a", "a"]]}}`, "aab <s> é")
	f.Fuzz(func(t *testing.T, file, text string) {
		tok, err := parse([]byte(file), &Config{})
		if err != nil {
			return
		}
		for _, id := range tok.Encode(text, true) {
			if id < 0 || int(id) >= tok.Size() {
				t.Fatalf("id %d of %d", id, tok.Size())
			}
		}
	})
}
