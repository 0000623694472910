package main

import (
	"bytes"
	"errors"
	"fmt"
	"strconv"
	"strings"

	"github.com/spf13/cobra"

	"baton/internal/config"
)

var kindNames = map[config.Kind]string{
	config.WorkerFile:   "worker file",
	config.DisaggFile:   "router file",
	config.MetadataFile: "metadata-server file",
}

func checkCommand() *cobra.Command {
	return &cobra.Command{
		Use:   "check FILE...",
		Short: "Check YAML files without starting anything",
		Long: `Check the YAML files of workers, routers and metadata servers; - is standard input. It lists mistakes, and
the keys that have no effect here, mean something else here, or are not built yet. Only mistakes fail it.`,
		Example: "  baton check examples/*.yaml",
		RunE: func(_ *cobra.Command, paths []string) error {
			if len(paths) == 0 {
				return errors.New("FILE is missing: give one or more YAML files")
			}
			var failed []string
			for _, path := range paths {
				report, passed := checkFile(path)
				if _, err := fmt.Println(report); err != nil {
					return err
				}
				if !passed {
					failed = append(failed, strconv.Quote(path))
				}
			}
			if len(failed) > 0 {
				return fmt.Errorf("the check failed for %s", strings.Join(failed, ", "))
			}
			return nil
		},
	}
}

// checkFile returns a line for each finding, and a last one that sums them up.
func checkFile(path string) (report string, passed bool) {
	if path == "" {
		return "a file's name is empty: give the path of a YAML file", false
	}
	file, err := config.ReadFile(path)
	if err != nil {
		return err.Error(), false
	}
	kind, findings := config.Check(file)
	var lines []string
	for _, f := range findings {
		lines = append(lines, f.String())
	}
	mistakes, notBuilt := findings.Count(config.Invalid), findings.Count(config.NotBuilt)
	summary := "a valid " + kindNames[kind]
	switch {
	case mistakes > 0:
		summary = fmt.Sprintf("%s, read as a %s", count(mistakes, "mistake"), kindNames[kind])
	case len(bytes.TrimSpace(file.Data)) == 0:
		summary = "is empty, so every key has its default"
	case notBuilt > 0:
		summary += fmt.Sprintf(", but %s would stop start-up as not built yet", count(notBuilt, "key"))
	}
	return strings.Join(append(lines, file.Name+": "+summary), "\n"), mistakes == 0
}

func count(n int, noun string) string {
	if n == 1 {
		return "1 " + noun
	}
	return fmt.Sprintf("%d %ss", n, noun)
}
