package main

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"strconv"
	"time"

	"github.com/spf13/cobra"

	"baton/internal/config"
	"baton/internal/model/hub"
	"baton/internal/router"
)

const requestTimeoutHelp = "how long a worker may stay silent; a stream that keeps moving is never cut off"

var scheduleStyleOption = option{
	flag: "schedule_style", short: "s", kind: "STYLE",
	help: "context_first or generation_first (default the file's; else generation_first under up, and context_first otherwise)",
}

func disaggregatedCommand() *cobra.Command {
	var flags serverFlags
	defaults := config.DefaultDisagg()
	startTimeout, requestTimeout := seconds(defaults.ServerStartTimeout), seconds(defaults.RequestTimeout)
	cmd := &cobra.Command{
		Use:     "disaggregated -c FILE",
		Short:   "Run the router",
		Long:    "Run the router in front of the workers that FILE lists. It starts none of them, and applies no worker options:\nbaton up -c FILE does both.",
		Example: "  baton disaggregated -c examples/disagg.yaml   # needs the workers that it lists",
		Args:    atMost(0, "its file as -c FILE"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if flags.configPath == "" {
				return errors.New("the router needs a YAML file that lists its workers: give one with -c FILE")
			}
			file, err := config.ReadFile(flags.configPath)
			if err != nil {
				return err
			}
			cfg, findings := config.LoadDisagg(file, flags.allOverrides(nil)...)
			findings = append(findings, cfg.ReadEnvironment(os.Environ())...)
			findings = append(findings, cfg.ReadMetadata()...)
			if findings.Err() == nil {
				findings = append(findings, cfg.MissingAddresses(file.Name)...)
			}
			cfg.ServerStartTimeout, cfg.RequestTimeout = time.Duration(startTimeout), time.Duration(requestTimeout)
			return flags.run(cmd.Context(), findings, func(ctx context.Context, log *slog.Logger) error {
				return router.Run(ctx, cfg, router.Options{Log: log, FetchTokenizer: tokenizerFetcher(cfg)})
			})
		},
	}
	flags.addTo(cmd, "YAML `FILE` that lists the workers, or - for standard input")
	flags.allowSupervision(cmd)
	cmd.Flags().VarP(&startTimeout, "server_start_timeout", "t", "how long to wait for every worker to be healthy")
	cmd.Flags().VarP(&requestTimeout, "request_timeout", "r", requestTimeoutHelp)
	addOptions(cmd, &flags.overrides,
		option{flag: "host", key: "hostname", kind: "HOST", help: "address to listen on (default the file's hostname, or localhost)"},
		option{flag: "port", kind: "PORT", help: "port to listen on; 0 takes a free one (default the file's, or 8000)"},
		option{flag: "metadata_server_config_file", short: "m", kind: "FILE", help: "YAML file of an etcd metadata server that lists the workers"},
		option{flag: "metrics_log_interval", kind: "VALUE"},
		scheduleStyleOption,
	)
	return cmd
}

// tokenizerFetcher is the router's only way to the hub. A section's model is
// fetched at that section's revision.
func tokenizerFetcher(cfg config.Disagg) func(context.Context, string) (string, error) {
	return func(ctx context.Context, name string) (string, error) {
		options := hub.Options{SkipWeights: true, Progress: os.Stderr}
		for _, section := range cfg.Sections() {
			if section.Worker.Model == name {
				options.Revision = cmp.Or(options.Revision, section.Worker.Revision)
			}
		}
		return hub.Fetch(ctx, name, options)
	}
}

// seconds is a flag that holds a positive duration, typed as a bare number.
type seconds time.Duration

func (s *seconds) Set(text string) error {
	d, err := time.ParseDuration(text + "s")
	if _, notBare := strconv.ParseFloat(text, 64); err != nil || notBare != nil || d <= 0 {
		return errors.New("want a number of seconds above 0")
	}
	*s = seconds(d)
	return nil
}

func (s *seconds) String() string { return fmt.Sprint(time.Duration(*s).Seconds()) }
func (s *seconds) Type() string   { return "SECONDS" }
