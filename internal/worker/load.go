package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"sync"

	"golang.org/x/sync/errgroup"

	"baton/internal/config"
	"baton/internal/device"
	"baton/internal/engine"
	"baton/internal/engine/scheduler"
	"baton/internal/model"
	"baton/internal/model/weights"
	"baton/internal/ranks"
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

func (r *rank) loadShard(ctx context.Context, set weights.Set) error {
	shard, peers := r.config.Shard(model.Whole, 0), model.Peers(nil)
	if r.world != nil {
		shard, peers = r.config.Shard(r.world.Layout(), r.world.Rank()), r.world.Peers(r.dev, r.seat.Spin)
	}
	bytes, err := r.config.WeightBytes(set, shard)
	if err != nil {
		return err
	}
	if err := r.checkFit(bytes); err != nil {
		return err
	}
	matrices, err := r.mapWeights(ctx, set, shard, bytes)
	if err != nil {
		return err
	}
	r.model, err = model.LoadPacked(r.dev, r.config, set, shard, peers, matrices)
	return err
}

// checkFit holds the ranks of a machine to its memory together, before any of them loads.
func (r *rank) checkFit(own int64) error {
	free, err := r.dev.FreeBytes()
	if err != nil {
		return err
	}
	together, err := r.sumOnHost(own)
	return cmp.Or(err, model.CheckFit(together, free))
}

// sumOnHost adds up a number of each rank on this machine. Every rank calls it.
func (r *rank) sumOnHost(own int64) (sum int64, err error) {
	if r.world == nil {
		return own, nil
	}
	all, err := ranks.Tell(r.world, own)
	if err != nil {
		return 0, err
	}
	for _, neighbour := range r.world.Neighbours() {
		sum += all[neighbour]
	}
	return sum, nil
}

// freeBytes is this rank's share of what the weights have left.
func (r *rank) freeBytes() (int64, error) {
	var mapped int64 // which the system counts as free, since it could drop them and read them again
	if r.mapped != nil {
		mapped = r.mapped.Bytes()
	}
	mapped, err := r.sumOnHost(mapped)
	if err != nil {
		return 0, err
	}
	free, err := r.dev.FreeBytes()
	if free = max(free-mapped, 0); r.world != nil {
		free /= int64(len(r.world.Neighbours()))
	}
	return free, err
}

// likeness is what must be equal on all ranks, or their answers would be wrong.
type likeness struct {
	Config, Weights, DType, Kernels string
	TokensPerBlock                  int
	KVType                          device.KVType
}

// compare also waits until every rank has loaded.
func (r *rank) compare(fingerprint transfer.Fingerprint) error {
	all, err := ranks.Tell(r.world, likeness{fingerprint.Config, fingerprint.Weights, r.cfg.DType, r.dev.Info().Kernels, r.cfg.KVCache.TokensPerBlock, kvType(r.cfg.KVCache)})
	for rank, other := range all {
		if other.Weights = cmp.Or(other.Weights, all[0].Weights); other != all[0] {
			return fmt.Errorf("rank %d has %+v, but rank 0 has %+v: give every host the same model files and options, and choose --kernels that all of them have", rank, other, all[0])
		}
	}
	return err
}

func openWeights(cfg config.Worker, dir string, m *model.Config) (weights.Set, error) {
	wanted, err := weightsDType(cfg, m)
	if err != nil {
		return nil, err
	}
	if cfg.LoadFormat == config.LoadDummy {
		return m.DummyWeights(wanted), nil
	}
	set, err := weights.Open(dir)
	if err != nil || cfg.DType == "auto" {
		return set, err
	}
	return weights.Convert(set, wanted), nil
}

// interruptible ends a model's loading at the next tensor.
type interruptible struct {
	weights.Set
	interrupted func() error
}

func (s interruptible) Source(name string, shape ...int) (device.Source, error) {
	if err := s.interrupted(); err != nil {
		return device.Source{}, err
	}
	return s.Set.Source(name, shape...)
}

var capacities = map[string]scheduler.Capacity{
	config.CapacityMaxUtilization:    scheduler.MaxUtilization,
	config.CapacityGuaranteedNoEvict: scheduler.NoEvict,
	config.CapacityStaticBatch:       scheduler.StaticBatch,
}

// engineOptions runs after loading, so that free memory does not count the weights.
func (r *rank) engineOptions(fingerprint transfer.Fingerprint) (engine.Options, error) {
	if err := r.compare(fingerprint); err != nil {
		return engine.Options{}, err
	}
	cfg := r.cfg
	freeBytes, err := r.freeBytes()
	if err != nil {
		return engine.Options{}, fmt.Errorf("size the KV cache: %w", err)
	}
	return engine.Options{
		World:           r.world,
		MaxBatchSize:    cfg.MaxBatchSize,
		MaxNumTokens:    cfg.MaxNumTokens,
		MaxSeqLen:       cfg.MaxSeqLen,
		ChunkedPrefill:  cfg.EnableChunkedPrefill,
		Capacity:        capacities[cfg.Scheduler.CapacityPolicy],
		EqualProgress:   cfg.Scheduler.ChunkingPolicy == config.ChunkingEqualProgress,
		Priorities:      cfg.Scheduler.WaitingQueuePolicy == config.QueuePriority,
		PartialReuse:    cfg.KVCache.EnablePartialReuse,
		CopyInUse:       cfg.KVCache.CopyOnPartialReuse,
		KVEvents:        cmp.Or(cfg.KVCache.EventBufferMaxSize, defaultKVEvents),
		MaxWindows:      cfg.KVCache.MaxAttentionWindow,
		BlockReuse:      cfg.KVCache.EnableBlockReuse,
		KVType:          kvType(cfg.KVCache),
		TokensPerBlock:  cfg.KVCache.TokensPerBlock,
		MaxCacheTokens:  cfg.KVCache.MaxTokens,
		MaxCacheBytes:   maxCacheBytes(cfg.KVCache, freeBytes),
		TransferTimeout: cfg.Transceiver.Timeout(),
		Transfer:        *r.settings,
		Fingerprint:     fingerprint,
		Log:             r.log,

		KeptIterations:    keptIterations(cfg),
		IterationRequests: cfg.EnableIterPerfStats && cfg.EnableIterReqStats,
	}, nil
}

func kvType(cache config.KVCache) device.KVType {
	if cache.DType == config.KVInt8 {
		return device.KVInt8
	}
	return device.KVBF16
}

// maxCacheBytes does not let the default fraction shrink a size that was asked for.
func maxCacheBytes(cache config.KVCache, freeBytes int64) int64 {
	bound := freeBytes
	if sized := cache.MaxTokens > 0 || cache.MaxGPUTotalBytes > 0; cache.FreeGPUMemoryFraction != nil || !sized {
		bound = int64(cache.MemoryFraction() * float64(freeBytes))
	}
	if cache.MaxGPUTotalBytes > 0 {
		bound = min(bound, cache.MaxGPUTotalBytes)
	}
	return max(bound, 1) // to the engine, zero is no bound
}
