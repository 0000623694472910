package main

import (
	"log/slog"
	"os"
	"os/signal"
	"syscall"

	"github.com/spf13/cobra"

	"baton/internal/config"
	"baton/internal/ranks"
	"baton/internal/worker"
)

// rankCommand is what a worker runs for each of its other ranks. The options come on standard input.
func rankCommand() *cobra.Command {
	return &cobra.Command{
		Use:    ranks.Command,
		Hidden: true,
		RunE: func(_ *cobra.Command, args []string) error {
			signal.Ignore(os.Interrupt, syscall.SIGTERM) // it ends with rank 0, which may first drain
			parent, err := ranks.Parent(args)
			if err != nil {
				return err
			}
			file, err := config.ReadFile("-")
			if err != nil {
				return err
			}
			cfg, findings := config.LoadWorker(file)
			if err := append(findings, completeWorker(&cfg)...).Err(); err != nil {
				return err
			}
			return worker.RunChild(parent, cfg, slog.New(slog.DiscardHandler)) // rank 0 has given the same warnings
		},
	}
}
