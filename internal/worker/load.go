package worker

import (
	"context"
	"errors"
	"log/slog"
	"sync"

	"golang.org/x/sync/errgroup"

	"baton/internal/config"
	"baton/internal/engine"
	"baton/internal/transfer"
)

// load starts the other ranks, if there are any, and loads rank 0.
func load(ctx context.Context, cfg config.Worker, rec *recorder, log *slog.Logger) (*service, error) {
	r, err := openRank(ctx, cfg, log)
	if err != nil {
		return nil, err
	}
	s := newService(cfg, rec)
	if err := s.loadLeader(ctx, r); err != nil {
		return nil, errors.Join(r.fail(err), r.close())
	}
	return s, nil
}

func (s *service) loadLeader(ctx context.Context, r *rank) error {
	if err := r.gather(ctx); err != nil {
		return err
	}
	if r.world != nil {
		defer context.AfterFunc(ctx, r.world.Stop)()
	}
	fingerprint, err := r.readFiles(ctx, func(ctx context.Context) (err error) {
		s.language, err = loadLanguage(ctx, s.cfg, r.dir)
		return err
	})
	if err != nil {
		return err
	}
	speculation, err := r.speculation(ctx, s.language)
	if err != nil {
		return err
	}
	options, err := r.engineOptions(fingerprint)
	if err != nil {
		return err
	}
	options.Speculation = speculation
	options.Fingerprint.Tokenizer, options.OnSent = s.language.digest(), s.recorder.sent
	s.rank, s.model, s.languageDigest = r, r.model, s.language.digestWithTemplate()
	if s.engine, err = engine.New(r.model, options); err != nil {
		return err
	}
	r.settings = nil // the engine closes the backend
	return nil
}

// readFiles packs the rank's weights, hashes the files and runs beside, all at once.
func (r *rank) readFiles(ctx context.Context, beside ...func(context.Context) error) (transfer.Fingerprint, error) {
	fingerprint := transfer.Fingerprint{Config: r.config.Digest}
	set, err := openWeights(r.cfg, r.dir, r.config)
	if err != nil {
		return fingerprint, err
	}
	if r.world != nil {
		var cancel context.CancelFunc
		ctx, cancel = context.WithCancel(ctx)
		defer cancel()
		defer context.AfterFunc(r.world.Context(), cancel)()
	}
	group, ctx := errgroup.WithContext(ctx)
	closeSet := sync.OnceFunc(func() { _ = set.Close() }) // the files were only read
	defer closeSet()
	defer context.AfterFunc(ctx, closeSet)() // interrupts Digest

	group.Go(func() error { return r.loadShard(ctx, interruptible{set, ctx.Err}) })
	if !r.isChild { // whose files are rank 0's
		group.Go(func() (err error) {
			fingerprint.Weights, err = set.Digest()
			return err
		})
	}
	for _, job := range beside {
		group.Go(func() error { return job(ctx) })
	}
	err = group.Wait()
	return fingerprint, err
}
