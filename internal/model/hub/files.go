package hub

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"net/http"

	"baton/internal/model/weights"
)

// fill gets the files that a snapshot lacks. The weights come last, so that an
// interrupted snapshot never looks usable.
func (f fetcher) fill(ctx context.Context, s snapshot, config remoteFile, hurry bool) error {
	if !s.has(configFile) {
		if err := f.store(ctx, s, config); err != nil {
			return err
		}
	}
	if err := f.checkConfig(s); err != nil {
		return err
	}
	for _, name := range optionalFiles {
		if s.settled(name) {
			continue
		}
		if err := f.getIfPresent(ctx, s, name, hurry); err != nil {
			return err
		}
	}
	if f.SkipWeights || s.hasWeights(f.Options) {
		return nil
	}
	return f.getWeights(ctx, s)
}

var errNoSafetensors = errors.New("only safetensors and GGUF weights are supported, so pick a copy of the model in such a format")

// getWeights disregards marks of absence: a mirror may have caught up since.
func (f fetcher) getWeights(ctx context.Context, s snapshot) error {
	if err := f.getIfPresent(ctx, s, weights.SingleFile, false); err != nil || s.has(weights.SingleFile) {
		return err
	}
	if err := f.getIfPresent(ctx, s, weights.IndexFile, false); err != nil {
		return err
	}
	if !s.has(weights.IndexFile) && f.OrTorchFile {
		if err := f.getIfPresent(ctx, s, weights.TorchFile, false); err != nil || s.has(weights.TorchFile) {
			return err
		}
	}
	if !s.has(weights.IndexFile) {
		return fmt.Errorf("%s serves no %s or %s for it: %w", f.client.endpoint.Host, weights.SingleFile, weights.IndexFile, errNoSafetensors)
	}
	shards, err := s.shards()
	if err != nil {
		return err
	}
	for _, name := range shards {
		if err := f.get(ctx, s, name, false); err != nil {
			return err
		}
	}
	return nil
}

func (f fetcher) get(ctx context.Context, s snapshot, name string, hurry bool) error {
	if s.has(name) {
		return nil
	}
	file, err := f.client.lookUp(ctx, s.commit, name, hurry)
	if err != nil {
		return err
	}
	return f.store(ctx, s, file)
}

func (f fetcher) getIfPresent(ctx context.Context, s snapshot, name string, hurry bool) error {
	err := f.get(ctx, s, name, hurry)
	r, refused := errors.AsType[*refusal](err)
	switch {
	case !refused || r.method != http.MethodHead: // a failed download is of a file that exists
		return err
	case r.code == "EntryNotFound", r.code == "" && r.status == http.StatusNotFound:
		return s.markAbsent(name)
	case r.code == "" && r.status == http.StatusForbidden:
		// So some mirrors say that a file is absent; it is too unsure to record.
		slog.Warn("going on without a file that the hub refuses", "model", f.model, "file", name)
		return nil
	default:
		return err
	}
}
