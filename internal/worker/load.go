package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"sync"

	"golang.org/x/sync/errgroup"

	"baton/internal/config"
	"baton/internal/device"
	"baton/internal/device/cpu"
	"baton/internal/engine"
	"baton/internal/engine/scheduler"
	"baton/internal/model"
	"baton/internal/model/hub"
	"baton/internal/model/weights"
	"baton/internal/transfer"
)

// load makes the device first, so that a wrong option fails before a download.
func load(ctx context.Context, cfg config.Worker, rec *recorder, log *slog.Logger) (_ *service, err error) {
	dev, err := cpu.New(cpu.Options{Threads: cfg.Threads, Kernels: cfg.Kernels, Cores: cfg.Cores, Log: log})
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil {
			err = errors.Join(err, dev.Close())
		}
	}()
	settings, err := transferSettings(cfg, log)
	if err != nil {
		return nil, err
	}
	defer func() {
		if err != nil { // otherwise the engine closes it
			err = errors.Join(err, settings.Backend.Close())
		}
	}()
	dir, err := hub.Fetch(ctx, cfg.Model, hub.Options{
		Revision:    cfg.Revision,
		SkipWeights: cfg.LoadFormat == config.LoadDummy,
		Progress:    os.Stderr,
		CheckConfig: model.Check,
	})
	if err != nil {
		return nil, err
	}
	s := newService(cfg, rec)
	fingerprint, err := s.readFiles(ctx, cfg, dir, dev)
	if err != nil {
		return nil, err
	}
	if s.engine, err = s.newEngine(fingerprint, settings, log); err != nil {
		return nil, err
	}
	return s, nil
}

// readFiles packs the weights, hashes them and loads the tokenizer, all at once.
func (s *service) readFiles(ctx context.Context, cfg config.Worker, dir string, dev device.Device) (transfer.Fingerprint, error) {
	var fingerprint transfer.Fingerprint
	modelConfig, err := model.ReadConfig(dir)
	if err != nil {
		return fingerprint, err
	}
	set, err := openWeights(cfg, dir, modelConfig.DType)
	if err != nil {
		return fingerprint, err
	}
	group, ctx := errgroup.WithContext(ctx)
	closeSet := sync.OnceFunc(func() { _ = set.Close() }) // the files were only read
	defer closeSet()
	defer context.AfterFunc(ctx, closeSet)() // interrupts Digest

	group.Go(func() (err error) {
		s.model, err = model.Load(dev, modelConfig, interruptible{set, ctx.Err})
		return err
	})
	group.Go(func() (err error) {
		fingerprint.Weights, err = set.Digest()
		return err
	})
	group.Go(func() (err error) {
		s.language, err = loadLanguage(ctx, cfg, dir)
		return err
	})
	err = group.Wait()
	fingerprint.Config, fingerprint.Tokenizer = modelConfig.Digest, s.language.digest()
	s.languageDigest = s.language.digestWithTemplate()
	return fingerprint, err
}

func openWeights(cfg config.Worker, dir string, declared device.DType) (weights.Set, error) {
	wanted, convert := declared, cfg.DType != "auto"
	if convert {
		var err error
		if wanted, err = parseDType(cfg.DType); err != nil {
			return nil, err
		}
	}
	if cfg.LoadFormat == config.LoadDummy {
		return weights.Dummy(wanted), nil
	}
	set, err := weights.Open(dir)
	if err != nil || !convert {
		return set, err
	}
	return weights.Convert(set, wanted), nil
}

func parseDType(name string) (device.DType, error) {
	for _, dtype := range []device.DType{device.BF16, device.F16, device.F32} {
		if dtype.String() == name {
			return dtype, nil
		}
	}
	return 0, fmt.Errorf("dtype is %q: write auto, bfloat16, float16 or float32", name)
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

// newEngine runs after loading, so that free memory does not count the weights.
func (s *service) newEngine(fingerprint transfer.Fingerprint, settings transfer.Settings, log *slog.Logger) (*engine.Engine, error) {
	cfg, m := s.cfg, s.model
	freeBytes, err := m.Device.FreeBytes()
	if err != nil {
		return nil, fmt.Errorf("size the KV cache: %w", err)
	}
	return engine.New(m, engine.Options{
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
		BlockReuse:      cfg.KVCache.EnableBlockReuse,
		TokensPerBlock:  cfg.KVCache.TokensPerBlock,
		MaxCacheTokens:  cfg.KVCache.MaxTokens,
		MaxCacheBytes:   maxCacheBytes(cfg.KVCache, freeBytes),
		TransferTimeout: cfg.Transceiver.Timeout(),
		Transfer:        settings,
		Fingerprint:     fingerprint,
		Log:             log,

		KeptIterations:    keptIterations(cfg),
		IterationRequests: cfg.EnableIterPerfStats && cfg.EnableIterReqStats,
		OnSent:            s.recorder.sent,
	})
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
