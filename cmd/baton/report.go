package main

import (
	"context"
	"errors"
	"fmt"
	"io/fs"
	"os"

	"github.com/spf13/cobra"

	"baton/internal/report"
)

func reportCommand() *cobra.Command {
	var urls []string
	var output, id string
	cmd := &cobra.Command{
		Use:   "report [FILE...]",
		Short: "Show where requests' time went",
		Long: `Write one HTML page on where requests' time went, and name the largest stage.
A FILE is a saved /perf_metrics (TensorRT-LLM's too) or /baton/requests, or a result of baton bench;
- is standard input. With no FILE it reads a running router. Several sources are set side by side.`,
		Example: `  baton report
  baton report before.json after.json -o compared.html
  baton report bench.json --url localhost:8000
  baton report --request ID`,
		RunE: func(cmd *cobra.Command, files []string) error {
			explaining := cmd.Flags().Changed("request")
			if explaining && (id == "" || cmd.Flags().Changed("output")) {
				return errors.New("--request takes an id and prints to the terminal: give an id, and no --output")
			}
			if len(files)+len(urls) == 0 {
				urls = []string{"http://localhost:8000"}
			}
			runs, err := readRuns(cmd.Context(), files, urls)
			if err != nil {
				return err
			}
			if !explaining {
				return writeReport(runs, files, output)
			}
			text, err := report.Explain(runs, id)
			if err == nil {
				_, err = fmt.Print(text)
			}
			return err
		},
	}
	flags := cmd.Flags()
	flags.SortFlags = false
	flags.StringArrayVar(&urls, "url", nil, "`URL` of a router to read; may be repeated (default http://localhost:8000, if there is no FILE)")
	flags.StringVarP(&output, "output", "o", "baton-report.html", "`FILE` to write; - is standard output")
	flags.StringVar(&id, "request", "", "explain the request with this `ID`, from its X-Request-Id header, in the terminal")
	return cmd
}

func readRuns(ctx context.Context, files, urls []string) ([]report.Run, error) {
	var sources []report.Source
	for _, file := range files {
		source, err := report.ReadFile(file)
		if err != nil {
			return nil, err
		}
		sources = append(sources, source)
	}
	for _, url := range urls {
		source, err := report.Fetch(ctx, url, os.Getenv(clientKeyVariable))
		if err != nil {
			return nil, err
		}
		sources = append(sources, source)
	}
	return report.Runs(sources), nil
}

func writeReport(runs []report.Run, inputs []string, output string) error {
	html, err := report.HTML(runs)
	if err != nil {
		return err
	}
	if output == "-" {
		_, err = os.Stdout.Write(html)
		return err
	}
	for _, input := range inputs {
		if sameFile(input, output) {
			return fmt.Errorf("--output: %s is one of the files to read: name another", output)
		}
	}
	if err := os.WriteFile(output, html, 0o644); err != nil {
		if pathErr, ok := errors.AsType[*fs.PathError](err); ok {
			err = pathErr.Err
		}
		return fmt.Errorf("--output: cannot write %s: %w: name a file in a folder that you can write to", output, err)
	}
	_, err = fmt.Printf("%sWrote %s\n", report.Verdicts(runs), output)
	return err
}

func sameFile(a, b string) bool {
	infoA, errA := os.Stat(a)
	infoB, errB := os.Stat(b)
	return errA == nil && errB == nil && os.SameFile(infoA, infoB)
}
