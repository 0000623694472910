package main

import (
	"context"
	"errors"
	"log/slog"
	"time"

	"github.com/spf13/cobra"

	"baton/internal/config"
	"baton/internal/launch"
	"baton/internal/mpi"
	"baton/internal/worker"
)

type mpiWorkerFlags struct {
	upFlags
	number int
}

func mpiWorkerCommand() *cobra.Command {
	var flags mpiWorkerFlags
	cmd := &cobra.Command{
		Use:   "disaggregated_mpi_worker [MODEL] -c FILE",
		Short: "Run a file's workers under mpirun or srun",
		Long: `Run all workers of FILE, but not its router, as one job of mpirun or srun. Each worker takes
tensor_parallel_size x pipeline_parallel_size consecutive ranks, context workers first.`,
		Example: "  mpirun -n 2 baton disaggregated_mpi_worker -c examples/disagg.yaml",
		Args:    atMost(1, "one MODEL"),
		RunE: func(cmd *cobra.Command, args []string) error {
			if flags.supervised {
				return flags.runForUp(cmd.Context())
			}
			return flags.runForFile(cmd.Context(), args)
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVarP(&flags.configPath, "config", "c", "", "YAML `FILE` of the router, which every rank reads")
	cmd.Flags().StringVarP(&flags.logLevel, "log_level", "l", "info", "`LEVEL` of the log: debug, info, warning or error")
	cmd.Flags().StringVar(&flags.logFormat, "log_format", "text", "`FORMAT` of the log: text or json")
	cmd.Flags().Var(&flags.sets, "set", "set any key of the file to a YAML value; repeatable")
	flags.allowSupervision(cmd)
	cmd.Flags().IntVar(&flags.number, launch.WorkerFlag, 0, "")
	cmd.Flags().Lookup(launch.WorkerFlag).Hidden = true
	return cmd
}

// runForUp is a rank whose worker and options "up" has chosen.
func (f *mpiWorkerFlags) runForUp(ctx context.Context) error {
	options, findings, err := f.loadWorker(nil)
	if err != nil {
		return err
	}
	return f.run(ctx, findings, func(ctx context.Context, log *slog.Logger) error {
		return serveRank(ctx, &launch.Rank{Number: f.number, Options: options}, log, nil)
	})
}

func (f *mpiWorkerFlags) runForFile(ctx context.Context, args []string) error {
	rank, findings, err := f.findRank(args)
	if mpi.LaunchedRank() > 0 {
		findings = nil // rank 0 logs the same warnings
	}
	if err != nil {
		return err
	}
	return f.run(ctx, findings, func(ctx context.Context, log *slog.Logger) error {
		return serveRank(ctx, &rank, log.With("worker", rank.Name), rank.Settle)
	})
}

func (f *mpiWorkerFlags) findRank(args []string) (launch.Rank, config.Findings, error) {
	if f.configPath == "" || f.configPath == "-" {
		return launch.Rank{}, nil, errors.New("every rank needs the YAML file that describes the workers: give its path with -c FILE")
	}
	cfg, findings, err := f.load(args)
	if err := errors.Join(err, findings.Err()); err != nil {
		return launch.Rank{}, nil, err
	}
	rank, err := launch.RankOf(cfg, mpi.LaunchedRank(), mpi.LaunchedSize())
	return rank, findings, err
}

// serveRank joins the job, lets settle change the options, and plays its part in a worker.
func serveRank(ctx context.Context, rank *launch.Rank, log *slog.Logger, settle func(context.Context, *mpi.Comm) error) error {
	restore, err := rank.Options.ExportOverrides() // first, since MPI reads some
	if err != nil {
		return err
	}
	defer restore()
	if err := mpi.Partition(ctx, rank.Number); err != nil {
		return err
	}
	if settle != nil {
		world, err := mpi.World(ctx)
		if err == nil {
			err = settle(ctx, world)
		}
		if err != nil {
			return err
		}
	}
	return runWorker(ctx, rank.Options, log)
}

// runWorker is [worker.Run], after which it leaves the MPI job that the process
// may have joined. The others may still be draining, and would be killed otherwise.
func runWorker(ctx context.Context, cfg config.Worker, log *slog.Logger) error {
	if err := worker.Run(ctx, cfg, log); err != nil {
		return err
	}
	ctx, cancel := context.WithTimeout(context.WithoutCancel(ctx), cfg.DrainTimeout()+5*time.Second)
	defer cancel()
	return mpi.Leave(ctx)
}
