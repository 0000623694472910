package worker

import (
	"context"
	"fmt"
	"os"

	"baton/internal/config"
	"baton/internal/engine/speculate"
	"baton/internal/model"
	"baton/internal/model/hub"
	"baton/internal/text/tokenizer"
)

// speculation loads the drafter, on rank 0. It comes after the target and before the KV cache is sized.
func (r *rank) speculation(ctx context.Context, target language) (options speculate.Options, err error) {
	asked := r.cfg.Speculative
	switch asked.DecodingType {
	case "":
		return options, nil
	case config.DecodingNGram:
		options.Drafter = speculate.NewNGram(speculate.NGramOptions{
			MaxDraft: asked.DraftLen(), MaxPattern: asked.PatternLen(), KeepAll: asked.IsKeepAll, UseOldest: asked.IsUseOldest, Public: asked.IsPublicPool,
		})
	case config.DecodingDraftTarget:
		if options.Drafter, err = r.loadDraftModel(ctx, target); err != nil {
			return options, fmt.Errorf("speculative_config.speculative_model %s: %w", asked.Checkpoint(), err)
		}
	case config.DecodingMTP:
		if options.Drafter, err = r.loadMTP(ctx); err != nil {
			return options, fmt.Errorf("speculative_config.decoding_type MTP: %w", err)
		}
	case config.DecodingEagle3:
		if options.Drafter, err = r.loadEagle3(ctx); err != nil {
			return options, fmt.Errorf("speculative_config.speculative_model %s: %w", asked.Checkpoint(), err)
		}
	}
	options.MaxDraft, options.Schedule, options.MaxConcurrency, options.Fixed = asked.DraftLen(), asked.DraftLenSchedule, asked.MaxConcurrency, !asked.Adaptive
	return options, nil
}

func (r *rank) loadDraftModel(ctx context.Context, target language) (speculate.Drafter, error) {
	dir, err := hub.Fetch(ctx, r.cfg.Speculative.Checkpoint(), hub.Options{
		SkipWeights: r.cfg.LoadFormat == config.LoadDummy, Progress: os.Stderr,
		CheckConfig: func(configJSON []byte) error {
			_, err := model.ParseConfig(configJSON)
			return err
		},
	})
	if err != nil {
		return nil, err
	}
	draft, err := model.ReadConfig(dir)
	if err != nil {
		return nil, err
	}
	if err := r.checkVocabulary(draft, dir, target.tokenizer); err != nil {
		return nil, err
	}
	if dtype, ok := quantizations[r.cfg.Quantization]; ok {
		draft.Quantize(dtype)
	}
	set, err := openWeights(r.cfg, dir, draft)
	if err != nil {
		return nil, err
	}
	defer func() { _ = set.Close() }() // the files were only read
	m, err := model.Load(r.dev, draft, interruptible{set, ctx.Err})
	if err != nil {
		return nil, err
	}
	cost := r.model.DraftCost(draft)
	if cost >= 1 && r.cfg.Speculative.Adaptive {
		r.log.Warn("the draft model is no smaller than a rank of the target, so its drafts never pay and none are made: choose a smaller speculative_model")
	}
	return speculate.NewDraftModel(m, cost), nil
}

// checkVocabulary compares the tokens themselves where both models have a tokenizer.
func (r *rank) checkVocabulary(draft *model.Config, dir string, target *tokenizer.Tokenizer) error {
	const remedy = "choose a draft model with the target's tokenizer"
	if target == nil || !tokenizer.Exists(dir) {
		if draft.Vocabulary != r.config.Vocabulary {
			return fmt.Errorf("its vocabulary has %d tokens, but that of %s has %d: %s", draft.Vocabulary, r.cfg.Model, r.config.Vocabulary, remedy)
		}
		return nil
	}
	own, err := tokenizer.Load(dir)
	if err != nil {
		return err
	}
	// Models of one family pad their embeddings to different sizes, beyond the last token.
	if own.Size() != target.Size() || draft.Vocabulary < min(own.Size(), r.config.Vocabulary) {
		return fmt.Errorf("its vocabulary has %d tokens, but that of %s has %d: %s", min(own.Size(), draft.Vocabulary), r.cfg.Model, target.Size(), remedy)
	}
	for id := range int32(own.Size()) {
		if a, b := own.TokenBytes(id), target.TokenBytes(id); string(a) != string(b) {
			return fmt.Errorf("token %d of its vocabulary is %q, but in that of %s it is %q: %s", id, a, r.cfg.Model, b, remedy)
		}
	}
	return nil
}
