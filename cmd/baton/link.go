package main

import (
	"fmt"
	"slices"

	"github.com/spf13/cobra"
)

// linkName is the name under which this program takes TensorRT-LLM's command lines.
const linkName = "trtllm-serve"

// linkCommand has that program's commands and no others, so that a model may be
// called "chat". As there, serve is assumed.
func linkCommand(args []string) *cobra.Command {
	root := newRoot(linkName, serveCommand(), disaggregatedCommand(), mpiWorkerCommand())
	root.CompletionOptions.DisableDefaultCmd = true
	root.Example = "  trtllm-serve HuggingFaceTB/SmolLM2-135M-Instruct --port 8001"
	notModels := []string{"-h", "--help", "--version"}
	for _, cmd := range root.Commands() {
		notModels = append(notModels, cmd.Name())
	}
	if len(args) > 0 && !slices.Contains(notModels, args[0]) {
		root.SetArgs(append([]string{"serve"}, args...))
	}
	return root
}

// missingCommands are TensorRT-LLM's others. Each says why it cannot run, where
// it would otherwise be taken for a model.
func missingCommands() []*cobra.Command {
	const outOfScope = "is out of scope: Baton only generates text"
	var commands []*cobra.Command
	for name, reason := range map[string]string{
		"mm_embedding_serve":   outOfScope,
		"embeddings":           outOfScope,
		"mooncake_master":      outOfScope,
		"mooncake_pool_report": outOfScope,
	} {
		commands = append(commands, &cobra.Command{
			Use: name, Hidden: true, DisableFlagParsing: true,
			RunE: func(*cobra.Command, []string) error { return fmt.Errorf("%s %s", name, reason) },
		})
	}
	return commands
}
