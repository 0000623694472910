package worker

import (
	"bytes"
	"log/slog"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"baton/internal/config"
	"baton/internal/testmodel"
)

func TestADraftModelWithAnotherVocabularyIsRefused(t *testing.T) {
	for _, c := range []struct{ file, from, to, want string }{
		{"config.json", `"vocab_size": 384`, `"vocab_size": 300`, "its vocabulary has 300 tokens"},
		{"tokenizer.json", `"~"`, `"~~~"`, `of its vocabulary is "~~~"`},
	} {
		cfg, draft := configure(t, "llama"), testmodel.Copy(t, "llama")
		text, err := os.ReadFile(filepath.Join(draft, c.file))
		if err == nil {
			err = os.WriteFile(filepath.Join(draft, c.file), bytes.Replace(text, []byte(c.from), []byte(c.to), 1), 0o600)
		}
		if err != nil {
			t.Fatal(err)
		}
		cfg.Speculative.DecodingType, cfg.Speculative.Model = config.DecodingDraftTarget, draft
		if _, err = load(t.Context(), cfg, nil, slog.New(slog.DiscardHandler)); err == nil || !strings.Contains(err.Error(), c.want) || !strings.Contains(err.Error(), draft) {
			t.Errorf("another %s gives %v, want the draft model's name and %q", c.file, err, c.want)
		}
	}
}
