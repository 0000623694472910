// Package worker serves one model over HTTP, as a context worker, a generation
// worker or both. It turns requests into tokens and tokens into replies, and
// leaves scheduling and the KV cache to the engine.
package worker

import (
	"context"
	"errors"
	"log/slog"
	"net"
	"sync"

	"golang.org/x/sync/errgroup"

	"baton/internal/access"
	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/discovery"
	"baton/internal/text/reply"
)

// Run serves until ctx ends, drains, and then returns nil. It binds its port before it
// loads the model, and answers 503 until it logs "ready".
func Run(ctx context.Context, cfg config.Worker, log *slog.Logger) error {
	if followed, err := followIfLaunched(ctx, cfg, log); followed || err != nil {
		return err
	}
	rec, err := newRecorder(cfg, log)
	if err != nil {
		return err
	}
	defer rec.close()
	guard, err := access.New(cfg.Access, log)
	if err != nil {
		return err
	}
	listener, url, err := api.ListenGuarded(guard, access.Peer, cfg.Host, cfg.Port, log)
	if err != nil {
		return err
	}
	server := &server{cfg: cfg, log: log, recorder: rec, guard: guard}
	server.registration, err = discovery.NewRegistration(cfg, listener.Addr(), discovery.Options{Guard: guard, Metrics: rec.series.registry, Log: log})
	if err != nil {
		return errors.Join(err, listener.Close())
	}
	serving, stopServing := context.WithCancel(context.WithoutCancel(ctx))
	defer stopServing()
	group, running := errgroup.WithContext(serving)
	group.Go(func() error { return api.Serve(running, listener, server.handler(), log) })
	group.Go(func() error {
		defer stopServing()
		wanted, stop := context.WithCancel(ctx)
		defer stop()
		defer context.AfterFunc(running, stop)()
		loaded, err := start(wanted, cfg, rec, listener.Addr().(*net.TCPAddr), log)
		if err != nil {
			return err
		}
		loaded.peers = guard.Peers(loaded.connections)
		server.service.Store(loaded)
		group.Go(func() error { return loaded.rank.watch(running) })
		announce(log, cfg, loaded, url)
		server.work(wanted, loaded)
		return nil
	})
	err = group.Wait()
	if loaded := server.service.Load(); loaded != nil {
		if closeErr := loaded.close(); closeErr != nil {
			return closeErr
		}
	}
	if ctx.Err() != nil {
		return nil
	}
	return err
}

// work keeps the worker listed until ctx ends, and then drains it.
func (s *server) work(ctx context.Context, loaded *service) {
	var beside sync.WaitGroup
	defer beside.Wait()
	working, stop := context.WithCancel(context.WithoutCancel(ctx))
	defer stop()
	listed, unlist := context.WithCancel(working)
	beside.Go(func() { s.registration.Run(listed) })
	if s.cfg.PrintIterLog {
		beside.Go(func() { logIterations(working, loaded.engine, s.log) })
	}
	<-ctx.Done()
	loaded.door.beginDrain() // first, since routers keep an unlisted worker that is healthy
	unlist()
	if !errors.Is(context.Cause(ctx), api.ErrStopNow) {
		loaded.drain(s.log)
	}
}

// start loads the model, and offers its holds on the interface that serves HTTP.
func start(ctx context.Context, cfg config.Worker, rec *recorder, httpAddress *net.TCPAddr, log *slog.Logger) (*service, error) {
	transfers, err := listenForTransfers(cfg, httpAddress)
	if err != nil {
		return nil, err
	}
	s, err := load(ctx, cfg, rec, log)
	if err != nil {
		_ = transfers.Close() // never used
		return nil, err
	}
	s.transferPort = transfers.Addr().(*net.TCPAddr).AddrPort().Port()
	s.transfers.Go(func() { s.engine.ServeTransfers(transfers) })
	return s, nil
}

func announce(log *slog.Logger, cfg config.Worker, s *service, url string) {
	info, limits := s.model.Device.Info(), s.engine.Limits()
	if !info.Tuned {
		log.Warn("these kernels are not tuned for the CPU, and are many times slower", "kernels", info.Kernels)
	}
	parsers := reply.Names{Tools: reply.None, Reasoning: reply.None}
	if s.language.syntax != nil {
		parsers = s.language.syntax.Names
	}
	log.Info("ready", "url", url, "model", s.name, "role", firstRole(cfg),
		"kernels", info.Kernels, "numerics", info.Numerics, "threads", info.Threads, "ranks", cfg.Ranks(),
		"kv_tokens", limits.CacheTokens, "kv_mib", s.engine.Stats().CacheBytes>>20,
		"max_seq_len", limits.MaxSeqLen, "max_batch_size", cfg.MaxBatchSize, "max_num_tokens", cfg.MaxNumTokens,
		"tool_parser", parsers.Tools, "reasoning_parser", parsers.Reasoning)
}
