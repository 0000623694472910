package worker

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"

	"baton/internal/config"
	"baton/internal/device"
	"baton/internal/device/cpu"
	"baton/internal/model"
	"baton/internal/model/hub"
	"baton/internal/model/packed"
	"baton/internal/mpi"
	"baton/internal/ranks"
	"baton/internal/transfer"
)

// rank is what this process holds of its worker. Most workers have just the one.
type rank struct {
	cfg      config.Worker
	log      *slog.Logger
	dir      string
	config   *model.Config
	settings *transfer.Settings // while the backend is the rank's to close

	world    *ranks.World    // nil for a lone rank
	children *ranks.Children // if this process has started the other ranks
	isChild  bool
	seat     ranks.Seat
	dev      *cpu.Device
	mapped   *packed.Weights // nil if the rank has packed its own
	model    *model.Model
}

// launched says that mpirun or srun has started the worker's ranks.
func launched(cfg config.Worker) bool { return cfg.Ranks() > 1 && mpi.LaunchedSize() > 1 }

// openRank finds the model's files. A wrong option or layout fails before the weights are downloaded.
func openRank(ctx context.Context, cfg config.Worker, log *slog.Logger) (*rank, error) {
	if cfg.Ranks() > 1 && !launched(cfg) && cfg.Transceiver.Backend == config.BackendMPI {
		return nil, fmt.Errorf("the MPI backend needs every rank to be a process of the MPI job: start all %d with mpirun or srun, or choose another cache_transceiver_config.backend", cfg.Ranks())
	}
	trial, err := cpu.New(cpu.Options{Threads: cfg.Threads, Kernels: cfg.Kernels, Cores: cfg.Cores, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		return nil, err
	}
	if err := trial.Close(); err != nil {
		return nil, err
	}
	settings, err := transferSettings(cfg, log)
	if err != nil {
		return nil, err
	}
	r := &rank{cfg: cfg, log: log, settings: &settings}
	if err := r.findFiles(ctx); err != nil {
		return nil, errors.Join(err, r.close())
	}
	return r, nil
}

func (r *rank) findFiles(ctx context.Context) (err error) {
	if r.dir, err = hub.Fetch(ctx, r.cfg.Model, FetchOptions(r.cfg)); err != nil {
		return err
	}
	if r.config, err = model.ReadConfig(r.dir); err != nil {
		return err
	}
	if r.cfg.ExpertGroups() > 1 && !r.config.HasExperts() {
		r.log.Warn("moe_expert_parallel_size has no effect, since the model has no experts")
	}
	return applyOptions(r.config, r.cfg)
}

// gather makes this process rank 0, and starts the other ranks unless a launcher has.
func (r *rank) gather(ctx context.Context) error {
	switch {
	case launched(r.cfg):
		comm, err := mpi.Worker(ctx)
		if err != nil {
			return err
		}
		return r.join(ctx, comm)
	case r.cfg.Ranks() > 1:
		found := r.cfg
		found.Model, found.Revision = r.dir, ""
		options, err := config.Marshal(found)
		if err != nil {
			return err
		}
		if r.children, err = ranks.Spawn(r.cfg.Ranks(), options); err != nil {
			return err
		}
		return r.join(ctx, r.children)
	}
	r.seat = ranks.Seat{Threads: r.cfg.Threads, Cores: r.cfg.Cores}
	return r.openDevice()
}

func (r *rank) join(ctx context.Context, meeting ranks.Meeting) (err error) {
	if r.world, err = ranks.Join(ctx, meeting, layoutOf(r.cfg)); err != nil {
		return err
	}
	r.world.AllowSilence(r.cfg.StallTimeout())
	if r.seat, err = r.world.TakeSeat(r.cfg.Threads, r.cfg.Cores); err != nil {
		return err
	}
	seats, err := ranks.Tell(r.world, r.seat)
	if err != nil {
		return err
	}
	if r.world.Rank() == 0 {
		r.logRanks(seats)
	}
	return r.openDevice()
}

func (r *rank) logRanks(seats []ranks.Seat) {
	inclusive := func(s model.Span) string { return fmt.Sprintf("%d-%d", s.From, s.To-1) }
	for i, seat := range seats {
		host, pid := r.world.Process(i)
		shard := r.config.Shard(r.world.Layout(), i)
		r.log.Info("rank joined", "rank", i, "pid", pid, "host", host,
			"layers", inclusive(shard.Layers), "kv_heads", inclusive(shard.KVHeads), "threads", seat.Threads, "cores", seat.Cores)
	}
}

func (r *rank) openDevice() (err error) {
	r.dev, err = cpu.New(cpu.Options{Threads: r.seat.Threads, Kernels: r.cfg.Kernels, Cores: r.seat.Cores, Log: r.log})
	return err
}

// fail tells the other ranks of an error, and returns the first that any rank had.
func (r *rank) fail(err error) error {
	if r.world == nil {
		return err
	}
	return r.world.Fail(err)
}

// watch returns the failure of any rank, or nil once ctx has ended.
func (r *rank) watch(ctx context.Context) error {
	if r.world == nil {
		return nil
	}
	select {
	case <-r.world.Context().Done():
		return context.Cause(r.world.Context())
	case <-ctx.Done():
		return nil
	}
}

// close ends the other ranks too. Nothing may still compute.
func (r *rank) close() (err error) {
	if r.world != nil {
		r.world.Close()
	}
	if r.children != nil {
		r.children.Close()
	}
	if r.settings != nil {
		err = r.settings.Backend.Close()
	}
	if r.dev != nil {
		err = errors.Join(err, r.dev.Close())
	}
	if r.mapped != nil {
		err = errors.Join(err, r.mapped.Close())
	}
	return err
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
