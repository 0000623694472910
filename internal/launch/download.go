package launch

import (
	"context"
	"os"

	"baton/internal/config"
	"baton/internal/model"
	"baton/internal/model/hub"
)

// download fetches each model and tokenizer once, and makes the options name
// their folders. All workers thus load the same revision, and the user sees one
// progress bar and at most one error.
func download(ctx context.Context, cfg *config.Disagg) error {
	done := downloads{}
	for _, section := range cfg.Sections() {
		if section.NumInstances == 0 {
			continue
		}
		if err := done.resolve(ctx, &section.Worker); err != nil {
			return err
		}
	}
	return nil
}

// downloads maps what was fetched to its folder.
type downloads map[source]string

type source struct {
	name, revision       string
	isModel, skipWeights bool
}

func (done downloads) resolve(ctx context.Context, w *config.Worker) error {
	restore, err := w.ExportOverrides()
	if err != nil {
		return err
	}
	defer restore()
	w.ServedModelName = w.ServedName()
	w.Model, err = done.fetch(ctx, source{name: w.Model, revision: w.Revision, isModel: true, skipWeights: w.LoadFormat == config.LoadDummy})
	w.Revision = ""
	if err != nil || w.Tokenizer == "" || w.SkipTokenizerInit || isDir(w.Tokenizer) {
		return err
	}
	w.Tokenizer, err = done.fetch(ctx, source{name: w.Tokenizer, skipWeights: true})
	return err
}

func (done downloads) fetch(ctx context.Context, s source) (dir string, err error) {
	if dir, ok := done[s]; ok {
		return dir, nil
	}
	options := hub.Options{Revision: s.revision, SkipWeights: s.skipWeights, Progress: os.Stderr}
	if s.isModel {
		options.CheckConfig = model.Check
	}
	if dir, err = hub.Fetch(ctx, s.name, options); err == nil {
		done[s] = dir
	}
	return dir, err
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
