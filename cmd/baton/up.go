package main

import (
	"context"
	"fmt"
	"log/slog"
	"os"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"baton/internal/config"
	"baton/internal/console"
	"baton/internal/launch"
)

type upFlags struct {
	serverFlags
	chat           bool
	requestTimeout seconds
}

func upCommand() *cobra.Command {
	// On a CPU a long answer can outlast the three minutes of disaggregated.
	flags := upFlags{requestTimeout: seconds(time.Hour)}
	cmd := &cobra.Command{
		Use:   "up [MODEL] [-c FILE]",
		Short: "Run a router and its workers on this machine",
		Long: "Run a router and its workers on this machine, until Ctrl-C. " + modelHelp + `
FILE describes them all, as the file of baton disaggregated does, or holds the options of every worker.`,
		Example: `  baton up HuggingFaceTB/SmolLM2-135M-Instruct --chat
  baton up -c examples/disagg.yaml`,
		Args: atMost(1, "one MODEL"),
		RunE: func(cmd *cobra.Command, args []string) error {
			cfg, findings, err := flags.load(args)
			if err != nil {
				return err
			}
			return flags.run(cmd.Context(), findings, func(ctx context.Context, log *slog.Logger) error {
				return launch.Run(ctx, cfg, flags.logLevel, log, func(ctx context.Context, service launch.Service) error {
					return flags.whenReady(ctx, service, cmd.Flags().Changed("log_level"))
				})
			})
		},
	}
	addOptions(cmd, &flags.overrides,
		option{flag: "context", key: "context_servers.num_instances", kind: "N", help: "number of context workers (default the file's, or 1)"},
		option{flag: "generation", key: "generation_servers.num_instances", kind: "N", help: "number of generation workers (default the file's, or 1)"},
		option{flag: "host", key: "hostname", kind: "HOST", help: "address that the router listens on (default the file's, or localhost)"},
		option{flag: "port", kind: "PORT", help: "the router's port; 0 takes a free one (default the file's, or 8000)"},
		scheduleStyleOption,
	)
	cmd.Flags().BoolVar(&flags.chat, "chat", false, "in a terminal, chat once ready, and stop on leaving the chat")
	cmd.Flags().VarP(&flags.requestTimeout, "request_timeout", "r", requestTimeoutHelp)
	flags.addTo(cmd, "YAML `FILE` of either kind, or - for standard input; flags beat it")
	addOptions(cmd, &flags.overrides, workerOptions...)
	return cmd
}

// load checks all that the children will, so that the user hears of it once.
func (f *upFlags) load(args []string) (config.Disagg, config.Findings, error) {
	file, err := config.ReadFile(f.configPath)
	if err != nil {
		return config.Disagg{}, nil, err
	}
	cfg, findings := config.LoadDeployment(file, f.allOverrides(args)...)
	cfg.RequestTimeout = time.Duration(f.requestTimeout)
	more := append(cfg.ReadEnvironment(os.Environ()), cfg.ReadMetadata()...)
	for _, section := range cfg.Sections() {
		if section.NumInstances > 0 {
			more = append(more, completeWorker(&section.Worker)...)
		}
	}
	for _, finding := range more {
		if !slices.Contains(findings, finding) {
			findings = append(findings, finding)
		}
	}
	return cfg, findings, nil
}

// whenReady says how to use the service, and then chats with it or just waits.
func (f *upFlags) whenReady(ctx context.Context, service launch.Service, logLevelTyped bool) error {
	if _, err := fmt.Print(service.Instructions()); err != nil {
		return err
	}
	if !f.chat || !service.CanChat || !console.IsInteractive() {
		<-ctx.Done()
		return nil
	}
	if !logLevelTyped {
		f.level.Set(slog.LevelWarn) // lines about each request would cut into its answer
	}
	return console.Chat(ctx, console.Options{URL: service.URL, APIKey: service.APIKey, TLS: service.TLS}, "")
}
