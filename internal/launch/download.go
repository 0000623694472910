package launch

import (
	"context"
	"os"

	"baton/internal/config"
	"baton/internal/model"
	"baton/internal/model/hub"
)

// download fetches the model and its tokenizer once, and returns options that
// name their folders. All workers thus load the same revision, and the user
// sees one progress bar and at most one error.
func download(ctx context.Context, w config.Worker) (config.Worker, error) {
	w.ServedModelName = w.ServedName()
	var err error
	w.Model, err = hub.Fetch(ctx, w.Model, hub.Options{
		Revision:    w.Revision,
		SkipWeights: w.LoadFormat == config.LoadDummy,
		Progress:    os.Stderr,
		CheckConfig: model.Check,
	})
	w.Revision = ""
	if err != nil || w.Tokenizer == "" || w.SkipTokenizerInit || isDir(w.Tokenizer) {
		return w, err
	}
	w.Tokenizer, err = hub.Fetch(ctx, w.Tokenizer, hub.Options{SkipWeights: true, Progress: os.Stderr})
	return w, err
}

func isDir(path string) bool {
	info, err := os.Stat(path)
	return err == nil && info.IsDir()
}
