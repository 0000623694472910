package main

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"time"

	"github.com/spf13/cobra"

	"baton/internal/bench"
	"baton/internal/launch"
)

func benchCommand() *cobra.Command {
	f := benchFlags{input: bench.Exactly(128), output: bench.Exactly(64), cluster: upFlags{requestTimeout: seconds(time.Hour)}}
	cmd := &cobra.Command{
		Use:   "bench [--url URL | -c FILE]",
		Short: "Put load on an OpenAI-compatible server, and measure it",
		Long: `Put load on an OpenAI-compatible server, and measure latency, throughput and goodput.
Latency counts from when a request was due. A LENGTH is N, MIN-MAX (uniform) or MEAN~DEVIATION (log-normal).`,
		Example: `  baton bench --concurrency 4
  baton bench -c examples/disagg.yaml --rate 0.5 --mix 3:32:64 --mix 1:512:8 --max_ttft 2s --max_itl 100ms
  baton bench --sweep --max_ttft 1s --json sweep.json
  baton bench --trace mooncake.jsonl --scale 0.02 --speed 0.1 --requests 50`,
		Args: atMost(0, "no arguments"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			f.typed = cmd.Flags().Changed
			plan, err := f.makePlan()
			if err != nil {
				return err
			}
			if f.typed("config") {
				return f.measureCluster(cmd.Context(), plan)
			}
			return f.measure(cmd.Context(), plan)
		},
	}
	f.addTo(cmd.Flags())
	return cmd
}

// measureCluster runs what "up" would, for as long as the plan takes.
func (f *benchFlags) measureCluster(ctx context.Context, plan bench.Plan) error {
	var model []string
	if plan.Target.Model != "" {
		model, plan.Target.Model = []string{plan.Target.Model}, ""
	}
	cfg, findings, err := f.cluster.load(model)
	if err != nil {
		return err
	}
	return f.cluster.run(ctx, findings, func(ctx context.Context, log *slog.Logger) error {
		return launch.Run(ctx, cfg, f.cluster.logLevel, log, func(ctx context.Context, service launch.Service) error {
			plan.Target.URL, plan.Target.APIKey, plan.Target.TLS = service.URL, service.APIKey, service.TLS
			return f.measure(ctx, plan)
		})
	})
}

func (f *benchFlags) measure(ctx context.Context, plan bench.Plan) error {
	result, err := plan.Measure(ctx)
	if len(result.Runs) == 0 {
		return err
	}
	if err = errors.Join(err, f.show(result)); err != nil {
		return err
	}
	// In a sweep, failures are how an overloaded server may answer.
	if s := result.Runs[0].Summary; s.Failed > 0 && result.Sweep == nil {
		return fmt.Errorf("%d of %d requests failed", s.Failed, s.Requests)
	}
	return nil
}

// show prints the table, and writes the JSON even if that fails.
func (f *benchFlags) show(result bench.Result) error {
	tableTo := os.Stdout
	if f.jsonPath == "-" {
		tableTo = os.Stderr
	}
	_, tableErr := fmt.Fprint(tableTo, "\n", result.Table())
	data, err := result.JSON()
	switch {
	case err != nil || f.jsonPath == "":
	case f.jsonPath == "-":
		_, err = os.Stdout.Write(data)
	default:
		err = writeAtomically(f.jsonPath, string(data))
	}
	return errors.Join(tableErr, err)
}

// tryResultFile fails before a run if its result could not be saved. It leaves an older one alone.
func tryResultFile(path string) error {
	if path == "" || path == "-" {
		return nil
	}
	if info, err := os.Lstat(path); err == nil && !info.Mode().IsRegular() {
		return fmt.Errorf("--json: %s is not a plain file: name one, or - for standard output", path)
	}
	probe, err := createBeside(path)
	if err != nil {
		return fmt.Errorf("--json: cannot write %s: %w: name a file in a folder that you can write to", path, errors.Unwrap(err))
	}
	return errors.Join(probe.Close(), os.Remove(probe.Name()))
}
