package main

import (
	"os"
	"strings"

	"github.com/spf13/cobra"

	"baton/internal/console"
)

// clientKeyVariable has the key that chat, bench and report send. A flag would show it to every user of the machine.
const clientKeyVariable = "BATON_API_KEY"

func chatCommand() *cobra.Command {
	var (
		opts        console.Options
		maxTokens   int
		temperature float64
	)
	cmd := &cobra.Command{
		Use:   "chat [PROMPT]",
		Short: "Chat with a running server",
		Long: `Chat with a running router or worker. Given PROMPT, or else piped input, it answers once.
Answers go to standard output, and timings to standard error.`,
		Example: `  baton chat   # needs a terminal
  baton chat --temperature 0 "What is the capital of France?"`,
		RunE: func(cmd *cobra.Command, args []string) error {
			if cmd.Flags().Changed("max_tokens") {
				opts.MaxTokens = &maxTokens
			}
			if cmd.Flags().Changed("temperature") {
				opts.Temperature = &temperature
			}
			opts.APIKey = os.Getenv(clientKeyVariable)
			return console.Chat(cmd.Context(), opts, strings.Join(args, " "))
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringVar(&opts.URL, "url", "http://localhost:8000", "`URL` of the server")
	flags.StringVar(&opts.System, "system", "", "`TEXT` of the system message")
	flags.IntVar(&maxTokens, "max_tokens", 0, "cut each answer off after `N` tokens (default the server's)")
	flags.Float64Var(&temperature, "temperature", 0, "sampling temperature `T`; 0 takes the likeliest token (default the server's)")
	return cmd
}
