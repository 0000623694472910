package main

import (
	"context"
	"fmt"
	"log/slog"
	"slices"
	"time"

	"github.com/spf13/cobra"

	"baton/internal/config"
	"baton/internal/console"
	"baton/internal/launch"
)

// maxWorkers, for each role, keeps a slip of the finger from exhausting the machine.
const maxWorkers = 256

type upFlags struct {
	serverFlags
	// address holds --host and --port, which are the router's.
	address             []config.Override
	context, generation int
	chat                bool
	requestTimeout      seconds
}

func upCommand() *cobra.Command {
	// On a CPU a long answer can outlast the three minutes of disaggregated.
	flags := upFlags{requestTimeout: seconds(time.Hour)}
	cmd := &cobra.Command{
		Use:     "up MODEL",
		Short:   "Run a router and its workers on this machine",
		Long:    "Run a router and its workers on this machine, until Ctrl-C. " + modelHelp,
		Example: "  baton up HuggingFaceTB/SmolLM2-135M-Instruct --chat",
		Args:    atMost(1, "one MODEL"),
		RunE: func(cmd *cobra.Command, args []string) error {
			opts, findings, err := flags.load(args)
			if err != nil {
				return err
			}
			return flags.run(cmd.Context(), findings, func(ctx context.Context, log *slog.Logger) error {
				return launch.Run(ctx, opts, log, func(ctx context.Context, service launch.Service) error {
					return flags.whenReady(ctx, service, cmd.Flags().Changed("log_level"))
				})
			})
		},
	}
	cmd.Flags().IntVar(&flags.context, "context", 1, "start `N` context workers")
	cmd.Flags().IntVar(&flags.generation, "generation", 1, "start `N` generation workers")
	addOptions(cmd, &flags.address,
		option{flag: "host", key: "hostname", kind: "HOST", help: "address that the router listens on (default localhost)"},
		option{flag: "port", kind: "PORT", help: "the router's port; 0 takes a free one (default 8000)"},
	)
	cmd.Flags().BoolVar(&flags.chat, "chat", false, "in a terminal, chat once ready, and stop on leaving the chat")
	cmd.Flags().VarP(&flags.requestTimeout, "request_timeout", "r", requestTimeoutHelp)
	flags.addTo(cmd, "", workerConfigHelp)
	addOptions(cmd, &flags.overrides, workerOptions...)
	return cmd
}

func (f *upFlags) load(args []string) (launch.Options, config.Findings, error) {
	worker, findings, err := f.loadWorker(args)
	if err != nil {
		return launch.Options{}, nil, err
	}
	if unset := config.DefaultWorker(); worker.Host != unset.Host || worker.Port != unset.Port || worker.ServerRole != "" {
		findings = append(findings, config.Finding{
			Verdict: config.NoEffect, Source: f.configPath,
			Text: "host, port and server_role have no effect: up chooses them for each worker; --host and --port set the router's",
		})
	}
	router, addressFindings := config.LoadDisagg(config.File{}, f.address...)
	findings = slices.Concat(findings, addressFindings, checkCount("--context", f.context), checkCount("--generation", f.generation))
	return launch.Options{
		Worker:  worker,
		Context: f.context, Generation: f.generation,
		Host: router.Hostname, Port: router.Port,
		RequestTimeout: time.Duration(f.requestTimeout),
		LogLevel:       f.logLevel,
	}, findings, nil
}

func checkCount(flag string, n int) config.Findings {
	if n >= 1 && n <= maxWorkers {
		return nil
	}
	return config.Findings{badFlag(flag, "%d is out of range: write a number from 1 to %d (baton serve runs one worker for both roles)", n, maxWorkers)}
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
	return console.Chat(ctx, console.Options{URL: service.URL}, "")
}
