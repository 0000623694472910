// Baton serves language models with separate context and generation workers.
// This package holds the command line and the wiring, and nothing else.
package main

import (
	"context"
	"fmt"
	"os"
	"os/signal"
	"path/filepath"
	"runtime"
	"strings"
	"syscall"
	"time"

	"github.com/spf13/cobra"

	"baton/internal/config"
	"baton/internal/device/cpu"
	"baton/internal/version"
)

func main() {
	ctx, stopCatching := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	// A later signal ends the process at once. The delay is for programs such as
	// timeout(1), which send one signal twice.
	context.AfterFunc(ctx, func() { time.AfterFunc(time.Second, stopCatching) })
	root := rootCommand()
	if filepath.Base(os.Args[0]) == linkName {
		root = linkCommand(os.Args[1:])
	}
	// After a signal, an error only says that something was interrupted.
	if err := root.ExecuteContext(ctx); err != nil && ctx.Err() == nil {
		fmt.Fprintln(os.Stderr, "baton:", err)
		os.Exit(1)
	}
}

func rootCommand() *cobra.Command {
	root := newRoot("baton", upCommand(), chatCommand(), serveCommand(), disaggregatedCommand(), mpiWorkerCommand(),
		benchCommand(), reportCommand(), checkCommand(), doctorCommand(), cacheCommand(), versionCommand(), rankCommand())
	root.Example = `  baton up HuggingFaceTB/SmolLM2-135M-Instruct
  baton chat --temperature 0 "What is the capital of France?"`
	return root
}

func newRoot(name string, commands ...*cobra.Command) *cobra.Command {
	root := &cobra.Command{
		Use:           name,
		Short:         "Serve a language model from context workers and generation workers",
		Version:       version.String(),
		SilenceErrors: true,
		SilenceUsage:  true,
		Args:          noUnknownCommand,
		RunE:          func(cmd *cobra.Command, _ []string) error { return cmd.Help() },
	}
	root.SetVersionTemplate("baton {{.Version}}\n")
	root.SetFlagErrorFunc(explainFlagError)
	cobra.EnableCommandSorting = false
	root.AddCommand(append(commands, missingCommands()...)...)
	root.SetGlobalNormalizationFunc(canonicalFlag)
	return root
}

func noUnknownCommand(root *cobra.Command, args []string) error {
	if len(args) == 0 {
		return nil
	}
	var names []string
	for _, cmd := range root.Commands() {
		names = append(names, cmd.Name())
	}
	if name, ok := config.Nearest(args[0], names); ok {
		return fmt.Errorf("unknown command %q: did you mean %s?", args[0], name)
	}
	return fmt.Errorf("unknown command %q: see baton --help", args[0])
}

func versionCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "version",
		Short: "Print the version and the kernel sets that this CPU can run",
		Args:  atMost(0, "no arguments"),
		RunE: func(*cobra.Command, []string) error {
			_, err := fmt.Printf("baton %s (%s, %s/%s)\nkernel sets: %s\n",
				version.String(), runtime.Version(), runtime.GOOS, runtime.GOARCH, strings.Join(cpu.KernelSets(), ", "))
			return err
		},
	}
}
