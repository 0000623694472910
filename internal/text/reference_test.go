// Package text_test compares the packages below it, together, with transformers. The plain tests
// use what tools/text_fixtures.py recorded for tiny tokenizers; the integration tests use real ones.
package text_test

import (
	"cmp"
	"encoding/json/jsontext"
	"encoding/json/v2"
	"errors"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"
	"time"
	"unicode/utf8"

	"baton/internal/text/chat"
	"baton/internal/text/output"
	"baton/internal/text/tokenizer"
)

// recording is the file that the Python tools write.
type recording struct {
	Now           time.Time
	Texts         []string
	Prose         []string
	Conversations map[string]conversation
	Models        []model
}

type conversation struct {
	Messages, Tools, Documents, Kwargs jsontext.Value
	AddGenerationPrompt                *bool
	ContinueFinalMessage               bool
}

func (c conversation) input(now time.Time) chat.Input {
	return chat.Input{
		Messages: c.Messages, Tools: c.Tools, Documents: c.Documents, Kwargs: c.Kwargs,
		AddGenerationPrompt: *cmp.Or(c.AddGenerationPrompt, new(true)), ContinueFinal: c.ContinueFinalMessage, Now: now,
	}
}

type model struct {
	Name, Dir string
	Patches   map[string]any // by file name
	MBPerS    float64
	Size      int
	EOS       int32
	Framed    []int32 // the first text, with special tokens added
	Encodings []row   // by text
	Decodings []row
	Templates []struct {
		Path    string
		Prompts map[string]prompt // by conversation
	}
}

// row is ids and their text, with special tokens and without. Nil stands for the encoded text.
type row struct {
	IDs              []int32
	Decoded, Skipped *string
}

type prompt struct {
	Text   string
	IDs    []int32
	Error  string
	Raised bool // by raise_exception
}

func must[T any](value T, err error) func(testing.TB) T {
	return func(tb testing.TB) T {
		tb.Helper()
		if err != nil {
			tb.Fatal(err)
		}
		return value
	}
}

func readJSON[T any](tb testing.TB, path string) (value T) {
	tb.Helper()
	err := json.Unmarshal(must(os.ReadFile(path))(tb), &value, json.MatchCaseInsensitiveNames(true))
	return must(value, err)(tb)
}

func TestTinyTokenizersMatchTransformers(t *testing.T) {
	r := readJSON[recording](t, "testdata/recorded.json")
	for _, m := range r.Models {
		t.Run(m.Name, func(t *testing.T) {
			m.Dir = writeVariant(t, m)
			compare(t, r, m)
		})
	}
}

func writeVariant(t *testing.T, m model) string {
	dir := t.TempDir()
	for name, patch := range m.Patches {
		var original any
		if name != "config.json" {
			original = readJSON[any](t, filepath.Join(m.Dir, name))
		}
		if err := os.WriteFile(filepath.Join(dir, name), must(json.Marshal(patched(original, patch)))(t), 0o600); err != nil {
			t.Fatal(err)
		}
	}
	return dir
}

// patched applies a JSON Merge Patch (RFC 7396).
func patched(target, patch any) any {
	changes, ok := patch.(map[string]any)
	if !ok {
		return patch
	}
	object, ok := target.(map[string]any)
	if !ok {
		object = map[string]any{}
	}
	for name, change := range changes {
		if object[name] = patched(object[name], change); change == nil {
			delete(object, name)
		}
	}
	return object
}

func compare(t *testing.T, r recording, m model) {
	tok := must(tokenizer.Load(m.Dir))(t)
	if eos, ok := tok.EOS(); tok.Size() != m.Size || !ok || eos != m.EOS {
		t.Errorf("size %d and eos %d, want %d and %d", tok.Size(), eos, m.Size, m.EOS)
	}
	compareIDs(t, r.Texts[0], tok.Encode(r.Texts[0], true), m.Framed)
	for i, text := range r.Texts {
		want := m.Encodings[i]
		compareIDs(t, text, tok.Encode(text, false), want.IDs)
		if least := tok.MinTokens(text); least > len(want.IDs) {
			t.Errorf("MinTokens(%.80q) = %d, but it has %d", text, least, len(want.IDs))
		}
		compareText(t, tok, want.IDs, false, *cmp.Or(want.Decoded, &text))
		compareText(t, tok, want.IDs, true, *cmp.Or(want.Skipped, &text))
	}
	for _, want := range m.Decodings {
		compareText(t, tok, want.IDs, false, *want.Decoded)
		compareText(t, tok, want.IDs, true, *want.Skipped)
	}
	compareTemplates(t, tok, r, m)
}

func compareIDs(t *testing.T, text string, got, want []int32) {
	t.Helper()
	if i := firstDifference(got, want); i >= 0 {
		t.Errorf("%+.200q: ids from %d on are %v, want %v", text, i, got[i:min(i+8, len(got))], want[i:min(i+8, len(want))])
	}
}

func firstDifference[T comparable](a, b []T) int {
	if slices.Equal(a, b) {
		return -1
	}
	i := 0
	for i < min(len(a), len(b)) && a[i] == b[i] {
		i++
	}
	return i
}

// compareText checks Decode, and the joined pieces of a stream.
func compareText(t *testing.T, tok *tokenizer.Tokenizer, ids []int32, skipSpecial bool, want string) {
	t.Helper()
	got := tok.Decode(ids, skipSpecial)
	if got != want && !keepsGoodBytes(tok, ids, got, want) {
		t.Errorf("Decode(%v..., %t) = %+.200q, want %+.200q", ids[:min(8, len(ids))], skipSpecial, got, want)
	}
	var joined strings.Builder
	stream := output.New(tok, nil, output.Options{SkipSpecialTokens: skipSpecial})
	for _, id := range ids {
		joined.WriteString(stream.Push(id).Text)
	}
	if streamed := joined.String() + stream.Flush(); streamed != got {
		t.Errorf("streamed %+.200q, decoded %+.200q", streamed, got)
	}
}

// keepsGoodBytes allows the one difference that Decode documents: where a byte-fallback tokenizer
// meets a bad byte, got may have a character for which want has one U+FFFD a byte.
func keepsGoodBytes(tok *tokenizer.Tokenizer, ids []int32, got, want string) bool {
	var all []byte
	for _, id := range ids {
		all = append(all, tok.TokenBytes(id)...)
	}
	if utf8.Valid(all) {
		return false
	}
	for _, r := range got {
		rest, same := strings.CutPrefix(want, string(r))
		if !same {
			if rest, same = strings.CutPrefix(want, strings.Repeat("\uFFFD", utf8.RuneLen(r))); !same {
				return false
			}
		}
		want = rest
	}
	return want == "" || all[0] == ' ' && want == "\uFFFD" // the stripped space was one of them
}

func compareTemplates(t *testing.T, tok *tokenizer.Tokenizer, r recording, m model) {
	_, err := chat.Load(m.Dir, "")
	if hasOwn := len(m.Templates) > 0 && m.Templates[0].Path == ""; m.Patches == nil && hasOwn == errors.Is(err, chat.ErrNoTemplate) {
		t.Errorf("has a template: %t, but Load says %v", hasOwn, err)
	}
	for _, recorded := range m.Templates {
		template := must(chat.Load(m.Dir, recorded.Path))(t)
		for name, c := range r.Conversations {
			t.Run(filepath.Base(cmp.Or(recorded.Path, "own template"))+"/"+name, func(t *testing.T) {
				got, err := template.Render(c.input(r.Now))
				comparePrompt(t, tok, got, err, recorded.Prompts[name])
			})
		}
	}
}

func comparePrompt(t *testing.T, tok *tokenizer.Tokenizer, got string, err error, want prompt) {
	if want.Error != "" {
		if err == nil || want.Raised && !strings.HasSuffix(err.Error(), want.Error) {
			t.Errorf("got %.300q and error %v, want error %q", got, err, want.Error)
		}
		return
	}
	if err != nil {
		t.Fatal(err)
	}
	if i := firstDifference([]byte(got), []byte(want.Text)); i >= 0 {
		i = max(0, i-40)
		t.Fatalf("from byte %d on the prompt is\n%.200q, want\n%.200q", i, got[i:], want.Text[i:])
	}
	compareIDs(t, got, tok.Encode(got, false), want.IDs)
}
