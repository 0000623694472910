package worker

import (
	"context"
	"fmt"
	"os"
	"path/filepath"

	"baton/internal/config"
	"baton/internal/engine/speculate"
	"baton/internal/model"
	"baton/internal/model/hub"
	"baton/internal/model/weights"
)

func (r *rank) loadMTP(ctx context.Context) (speculate.Drafter, error) {
	set, err := openWeights(r.cfg, r.dir, r.config)
	if err != nil {
		return nil, err
	}
	defer func() { _ = set.Close() }() // the files were only read
	predictor, err := model.LoadMTP(r.model, interruptible{set, ctx.Err}, r.cfg.Speculative.DraftLen())
	if err != nil {
		return nil, err
	}
	// Workers that can pair have the same checkpoint, so only the number of modules can differ.
	return speculate.NewPredicting(predictor, fmt.Sprint(config.DecodingMTP, predictor.Modules())), nil
}

func (r *rank) loadEagle3(ctx context.Context) (speculate.Drafter, error) {
	dir, eagle, err := r.findEagle3(ctx)
	if err != nil {
		return nil, err
	}
	path := weights.OrTorchFile(dir)
	set, err := openWeights(r.cfg, path, eagle.Config)
	if err != nil {
		return nil, err
	}
	defer func() { _ = set.Close() }() // the files were only read
	targetSet, err := openWeights(r.cfg, r.dir, r.config)
	if err != nil {
		return nil, err
	}
	defer func() { _ = targetSet.Close() }()
	var d2t []int64
	if r.cfg.LoadFormat != config.LoadDummy && (set.Has("d2t") || eagle.Config.Vocabulary < r.config.Vocabulary) {
		if d2t, err = weights.ReadIntegers(path, "d2t", eagle.Config.Vocabulary); err != nil {
			return nil, err
		}
	}
	predictor, err := eagle.Load(r.model, interruptible{set, ctx.Err}, targetSet, d2t)
	if err != nil {
		return nil, err
	}
	digest, err := set.Digest()
	return speculate.NewPredicting(predictor, digest+eagle.Config.Digest), err
}

func (r *rank) findEagle3(ctx context.Context) (dir string, eagle *model.Eagle3, err error) {
	parse := func(configJSON []byte) (err error) {
		eagle, err = model.ParseEagle3(configJSON, r.config, r.cfg.Speculative.CapturedLayers)
		return err
	}
	options := hub.Options{SkipWeights: r.cfg.LoadFormat == config.LoadDummy, OrTorchFile: true, Progress: os.Stderr, CheckConfig: parse}
	if dir, err = hub.Fetch(ctx, r.cfg.Speculative.Checkpoint(), options); err != nil {
		return "", nil, err
	}
	configJSON, err := os.ReadFile(filepath.Join(dir, "config.json"))
	if err == nil {
		err = parse(configJSON)
	}
	return dir, eagle, err
}
