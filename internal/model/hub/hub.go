// Package hub turns a model's name into a folder, downloading from the Hugging
// Face hub into the cache that huggingface_hub uses, so that either reuses the
// other's files. Reading the files is left to the packages that know them.
package hub

import (
	"cmp"
	"context"
	"fmt"
	"io"
	"log/slog"
	"os"
	"time"
)

// Options adjust Fetch. The rest comes from the HF_* environment variables.
type Options struct {
	// Revision is a branch, a tag or a commit; "main" if empty.
	Revision string
	// SkipWeights fetches only the configuration and the tokenizer.
	SkipWeights bool
	// Progress, if set, gets a bar when it is a terminal, and otherwise a few lines.
	Progress io.Writer
	// CheckConfig, if set, may refuse a model from the hub or its cache by its
	// config.json, before any other file is downloaded.
	CheckConfig func(configJSON []byte) error
}

// Fetch returns the folder of a model: model itself if it is one, or else the
// cached snapshot of the hub's model of that name, brought up to date. If the hub
// cannot be reached, or the update fails, a usable snapshot is returned as it is.
// Several processes may fetch the same model at once.
func Fetch(ctx context.Context, model string, options Options) (dir string, err error) {
	isFolder, err := classify(model)
	if err != nil {
		return "", err
	}
	if isFolder {
		if options.Revision != "" {
			slog.Warn("revision has no effect on a model that is a folder", "model", model, "revision", options.Revision)
		}
		return model, nil
	}
	env, err := readEnvironment()
	if err != nil {
		return "", err
	}
	return fetchByName(ctx, env, model, options)
}

func fetchByName(ctx context.Context, env environment, model string, options Options) (string, error) {
	options.Revision = cmp.Or(options.Revision, "main")
	if err := checkRevision(options.Revision); err != nil {
		return "", err
	}
	if options.Progress == nil {
		options.Progress = io.Discard
	}
	f := fetcher{options, model, repository{env.cacheDir, model}, newClient(env, model)}
	defer f.client.http.CloseIdleConnections()

	s, err := f.fetch(ctx)
	if err != nil {
		return "", fmt.Errorf("model %s: %w", model, explainDiskError(err, env.cacheDir))
	}
	return s.dir(), nil
}

// fetcher is one call of Fetch for a name.
type fetcher struct {
	Options
	model  string
	repo   repository
	client *client
}

// cachedPatience is how long a model that could start already waits for the hub.
const cachedPatience = 800 * time.Millisecond

func (f fetcher) fetch(ctx context.Context) (snapshot, error) {
	cached := f.repo.snapshotOf(f.Revision)
	usable := cached.usable(f.SkipWeights)
	switch {
	case f.client.offline && !usable:
		return snapshot{}, fmt.Errorf("revision %s is not wholly in the cache at %s, and offline mode is on: "+
			"unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE to download it, or name a folder", f.Revision, f.repo.cacheDir)
	case f.client.offline, cached.commit == f.Revision && cached.complete(f.SkipWeights):
		return cached, f.checkConfig(cached)
	}

	current, err := f.update(ctx, cached)
	if err == nil || !usable || ctx.Err() != nil {
		return current, err
	}
	if err := f.checkConfig(cached); err != nil {
		return snapshot{}, err
	}
	slog.Info("using the cached model, which could not be updated", "model", f.model, "commit", cached.commit, "cause", err)
	return cached, nil
}

// update finds the revision's commit, and gets what the cache lacks of it.
func (f fetcher) update(ctx context.Context, cached snapshot) (snapshot, error) {
	// Without its tokenizer a snapshot is of little use, so it is worth a longer wait.
	ready := cached.usable(f.SkipWeights) && cached.settled(tokenizerFile)
	config, err := f.client.lookUp(ctx, f.Revision, configFile, ready)
	if err != nil {
		return snapshot{}, err
	}
	current := snapshot{f.repo, config.commit}
	if current == cached && current.complete(f.SkipWeights) {
		return current, f.checkConfig(current)
	}

	unlock, err := f.lock(ctx, "baton")
	if err != nil {
		return snapshot{}, err
	}
	defer unlock()
	defer f.repo.removeEmptyFolders()
	if err := f.fill(ctx, current, config, ready && current == cached); err != nil {
		return snapshot{}, err
	}
	// The revision moves last, and never away from weights to none, so that what
	// worked offline goes on working.
	if f.Revision == current.commit || cached.hasWeights() && !current.hasWeights() {
		return current, nil
	}
	return current, f.repo.writeRef(f.Revision, current.commit)
}

func (f fetcher) checkConfig(s snapshot) error {
	if f.CheckConfig == nil {
		return nil
	}
	data, err := os.ReadFile(s.path(configFile))
	if err != nil {
		return err
	}
	return f.CheckConfig(data)
}
