package launch

import (
	"context"
	"os"

	"baton/internal/config"
	"baton/internal/model/hub"
	serving "baton/internal/worker"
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
		if err := done.resolve(ctx, &section.Worker, usersOf(*cfg, section.Worker.Model)); err != nil {
			return err
		}
	}
	return nil
}

// usersOf lists the workers that will load a model, so that any of them can refuse it before its weights are fetched.
func usersOf(cfg config.Disagg, name string) (users []config.Worker) {
	for _, section := range cfg.Sections() {
		if section.NumInstances > 0 && section.Worker.Model == name {
			users = append(users, section.Worker)
		}
	}
	return users
}

// downloads maps what was fetched to its folder.
type downloads map[source]string

type source struct {
	name, revision string
	skipWeights    bool
}

func (done downloads) resolve(ctx context.Context, w *config.Worker, users []config.Worker) error {
	restore, err := w.ExportOverrides()
	if err != nil {
		return err
	}
	defer restore()
	w.ServedModelName = w.ServedName()
	w.Model, err = done.fetch(ctx, w.Model, serving.FetchOptions(*w, users...))
	w.Revision = ""
	if err != nil || w.Tokenizer == "" || w.SkipTokenizerInit || isDir(w.Tokenizer) {
		return err
	}
	w.Tokenizer, err = done.fetch(ctx, w.Tokenizer, hub.Options{SkipWeights: true, Progress: os.Stderr})
	return err
}

func (done downloads) fetch(ctx context.Context, name string, options hub.Options) (dir string, err error) {
	s := source{name, options.Revision, options.SkipWeights}
	if dir, ok := done[s]; ok {
		return dir, nil
	}
	if dir, err = hub.Fetch(ctx, name, options); err == nil {
		done[s] = dir
	}
	return dir, err
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
