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
		if err := done.resolve(ctx, &section.Worker, layoutCheck(*cfg, section.Worker.Model)); err != nil {
			return err
		}
	}
	return nil
}

// layoutCheck refuses, before its weights are fetched, a model that some section cannot divide among its ranks.
func layoutCheck(cfg config.Disagg, name string) func(configJSON []byte) error {
	return func(configJSON []byte) error {
		for _, section := range cfg.Sections() {
			if w := section.Worker; section.NumInstances > 0 && w.Model == name {
				layout := model.Layout{Tensor: w.TensorParallelSize, Pipeline: w.PipelineParallelSize, Partition: w.PPPartition, AttentionDP: w.EnableAttentionDP}
				if err := layout.Check(configJSON); err != nil {
					return err
				}
			}
		}
		return nil
	}
}

// downloads maps what was fetched to its folder.
type downloads map[source]string

type source struct {
	name, revision string
	skipWeights    bool
}

func (done downloads) resolve(ctx context.Context, w *config.Worker, check func(configJSON []byte) error) error {
	restore, err := w.ExportOverrides()
	if err != nil {
		return err
	}
	defer restore()
	w.ServedModelName = w.ServedName()
	w.Model, err = done.fetch(ctx, source{name: w.Model, revision: w.Revision, skipWeights: w.LoadFormat == config.LoadDummy}, check)
	w.Revision = ""
	if err != nil || w.Tokenizer == "" || w.SkipTokenizerInit || isDir(w.Tokenizer) {
		return err
	}
	w.Tokenizer, err = done.fetch(ctx, source{name: w.Tokenizer, skipWeights: true}, nil)
	return err
}

func (done downloads) fetch(ctx context.Context, s source, check func(configJSON []byte) error) (dir string, err error) {
	if dir, ok := done[s]; ok {
		return dir, nil
	}
	options := hub.Options{Revision: s.revision, SkipWeights: s.skipWeights, Progress: os.Stderr, CheckConfig: check}
	if dir, err = hub.Fetch(ctx, s.name, options); err == nil {
		done[s] = dir
	}
	return dir, err
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
