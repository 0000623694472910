package main

import (
	"errors"
	"fmt"
	"os"
	"time"

	"github.com/spf13/cobra"

	"baton/internal/config"
	"baton/internal/doctor"
)

func doctorCommand() *cobra.Command {
	var (
		path         string
		overrides    []config.Override
		promptTokens int
		timeout      = seconds(2 * time.Minute)
	)
	cmd := &cobra.Command{
		Use:   "doctor -c FILE",
		Short: "Try a KV transfer between each pair of running workers",
		Long: `Try a real hand-over from each context worker to each generation worker of a running cluster, and print its
transport and speed, or why it failed. If FILE lists no workers, its router is asked for them.`,
		Example: "  baton doctor -c examples/disagg.yaml",
		Args:    atMost(0, "its file as -c FILE"),
		RunE: func(cmd *cobra.Command, _ []string) error {
			if path == "" {
				return errors.New("doctor needs the router's YAML file: give it with -c FILE")
			}
			if promptTokens < 2 || promptTokens > maxDoctorTokens {
				return fmt.Errorf("--prompt_tokens is %d: write 2 to %d", promptTokens, maxDoctorTokens)
			}
			file, err := config.ReadFile(path)
			if err != nil {
				return err
			}
			cfg, findings := config.LoadDisagg(file, overrides...)
			if err := append(findings, cfg.ReadEnvironment(os.Environ())...).Err(); err != nil {
				return err
			}
			if cfg.Dialect != config.DialectTRTLLM {
				return fmt.Errorf("doctor tries transfers only under dialect trtllm, but the file has %s: try the router's /health_generate", cfg.Dialect)
			}
			return doctor.Run(cmd.Context(), cfg, doctor.Options{PromptTokens: promptTokens, Timeout: time.Duration(timeout)}, os.Stdout)
		},
	}
	cmd.Flags().SortFlags = false
	cmd.Flags().StringVarP(&path, "config", "c", "", "the router's YAML `FILE`, or - for standard input")
	cmd.Flags().IntVar(&promptTokens, "prompt_tokens", 256, "`N` tokens of KV in each transfer")
	cmd.Flags().Var(&timeout, "timeout", "how long a worker may take to answer")
	addOptions(cmd, &overrides,
		option{flag: "host", key: "hostname", kind: "HOST", help: "the router's address (default the file's hostname)"},
		option{flag: "port", kind: "PORT", help: "the router's port (default the file's)"},
	)
	return cmd
}

const maxDoctorTokens = 1 << 20
