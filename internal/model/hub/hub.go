// Package hub turns a model's name into a folder or a GGUF file, downloading from the Hugging
// Face hub into the cache that huggingface_hub uses, so that either reuses the
// other's files. Reading the files is left to the packages that know them.
package hub

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"log/slog"
	"net/http"
	"os"
	"slices"
	"strings"
	"time"

	"baton/internal/gguf"
	"baton/internal/model/weights"
)

// Options adjust Fetch. The rest comes from the HF_* environment variables.
type Options struct {
	// Revision is a branch, a tag or a commit; "main" if empty.
	Revision string
	// SkipWeights fetches only the configuration and the tokenizer, unless a GGUF file holds them.
	SkipWeights bool
	// OrTorchFile takes weights.TorchFile from a repository that has no safetensors.
	OrTorchFile bool
	// Progress, if set, gets a bar when it is a terminal, and otherwise a few lines.
	Progress io.Writer
	// CheckConfig, if set, may refuse a model from the hub or its cache by its
	// config.json, before any other file is downloaded.
	CheckConfig func(configJSON []byte) error
	// CheckGGUF, if set, may refuse a GGUF model by its headers, before it is downloaded.
	CheckGGUF func(*gguf.Model) error
}

// Fetch returns the folder of a model: model itself if it is one, or else the
// cached snapshot of the hub's model of that name, brought up to date. If the hub
// cannot be reached, or the update fails, a usable snapshot is returned as it is.
// For a GGUF model, local or named as repository:TAG, it returns the file instead.
// Several processes may fetch the same model at once.
func Fetch(ctx context.Context, model string, options Options) (dir string, err error) {
	isLocal, err := classify(model)
	if err != nil {
		return "", err
	}
	if isLocal {
		if options.Revision != "" {
			slog.Warn("revision has no effect on a model that is a folder or a file", "model", model, "revision", options.Revision)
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
	name, tag, _ := strings.Cut(model, ":")
	f := fetcher{options, name, repository{env.cacheDir, name}, newClient(env, name)}
	defer f.client.http.CloseIdleConnections()

	path, err := f.fetchEither(ctx, tag)
	if err != nil {
		return "", fmt.Errorf("model %s: %w", model, explainDiskError(err, env.cacheDir))
	}
	return path, nil
}

// fetchEither takes safetensors, unless the name asks for GGUF or the repository has nothing else.
func (f fetcher) fetchEither(ctx context.Context, tag string) (string, error) {
	if tag != "" || ggufSuffix.MatchString(f.model) {
		return f.fetchGGUF(ctx, tag)
	}
	s, err := f.fetch(ctx)
	if err == nil {
		return s.dir(), nil
	}
	if f.offersOnlyGGUF(ctx, err) {
		return f.fetchGGUF(ctx, "")
	}
	return "", err
}

// offersOnlyGGUF takes the error that asking for safetensors gave.
func (f fetcher) offersOnlyGGUF(ctx context.Context, err error) bool {
	r, refused := errors.AsType[*refusal](err)
	if errors.Is(err, errNoSafetensors) || refused && r.status == http.StatusNotFound {
		if names, err := f.client.list(ctx, f.Revision); err == nil {
			return slices.ContainsFunc(names, gguf.Is) && !slices.Contains(names, weights.SingleFile) && !slices.Contains(names, weights.IndexFile)
		}
	}
	// The hub cannot tell, so a cached file serves, unless the repository is known to be a checkpoint too.
	cached := f.repo.snapshotOf(f.Revision)
	_, found := cached.findGGUF("")
	return found && !cached.has(configFile)
}

func (f fetcher) notCached() error {
	return fmt.Errorf("revision %s is not wholly in the cache at %s, and offline mode is on: "+
		"unset HF_HUB_OFFLINE and TRANSFORMERS_OFFLINE to download it, or name a folder", f.Revision, f.repo.cacheDir)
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
	usable := cached.usable(f.Options)
	switch {
	case f.client.offline && !usable:
		return snapshot{}, f.notCached()
	case f.client.offline, cached.commit == f.Revision && cached.complete(f.Options):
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
	ready := cached.usable(f.Options) && cached.settled(tokenizerFile)
	config, err := f.client.lookUp(ctx, f.Revision, configFile, ready)
	if err != nil {
		return snapshot{}, err
	}
	current := snapshot{f.repo, config.commit}
	if current == cached && current.complete(f.Options) {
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
	if f.Revision == current.commit || cached.hasWeights(f.Options) && !current.hasWeights(f.Options) {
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
