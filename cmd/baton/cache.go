package main

import (
	"cmp"
	"fmt"
	"io"
	"os"
	"text/tabwriter"
	"time"

	"github.com/spf13/cobra"

	"baton/internal/model/packed"
)

func cacheCommand() *cobra.Command {
	var dir string
	var remove bool
	cmd := &cobra.Command{
		Use:   "cache",
		Short: "Show or clear the cache of packed weights",
		Long: `List the packed weights that the workers of this host map and share. Clearing them loses nothing:
the next start packs them again. Downloaded models are in Hugging Face's cache, which this leaves alone.`,
		Example: "  baton cache\n  baton cache --clear",
		Args:    atMost(0, "no arguments"),
		RunE: func(*cobra.Command, []string) (err error) {
			if dir == "" {
				if dir, err = packed.DefaultDir(); err != nil {
					return fmt.Errorf("find the cache: %w; name it with --dir", err)
				}
			}
			entries, err := packed.List(dir)
			if err != nil {
				return err
			}
			if remove {
				return clearCache(os.Stdout, dir, entries)
			}
			return showCache(os.Stdout, dir, entries)
		},
	}
	cmd.Flags().StringVar(&dir, "dir", "", "the cache's `FOLDER` (default "+packed.DirVariable+", or baton/weights in the user's cache folder)")
	cmd.Flags().BoolVar(&remove, "clear", false, "remove the files that no worker is using")
	return cmd
}

func showCache(out io.Writer, dir string, entries []packed.Entry) error {
	var rows string
	var total int64
	for _, e := range entries {
		used := e.Used.Format(time.DateTime)
		if e.InUse {
			used = "in use"
		}
		rows += fmt.Sprintf("%s\t%s\t%s\t%s\n", cmp.Or(e.Label, "(unfinished or damaged)"), e.Layout, megabytes(e.Bytes), used)
		total += e.Bytes
	}
	if rows != "" {
		rows = "MODEL\tLAYOUT\tSIZE\tLAST USED\n" + rows
	}
	table := tabwriter.NewWriter(out, 0, 0, 2, ' ', 0)
	_, err := fmt.Fprintf(table, "%s%s in %s\n", rows, megabytes(total), dir)
	return cmp.Or(err, table.Flush())
}

func clearCache(out io.Writer, dir string, entries []packed.Entry) error {
	var freed, kept int64
	for _, e := range entries {
		removed, err := e.Remove()
		switch {
		case err != nil:
			return err
		case removed:
			freed += e.Bytes
		default:
			kept += e.Bytes
		}
	}
	report := fmt.Sprintf("Removed %s from %s.", megabytes(freed), dir)
	if kept > 0 {
		report += fmt.Sprintf(" Workers are using the other %s: stop them to clear that too.", megabytes(kept))
	}
	_, err := fmt.Fprintln(out, report)
	return err
}

func megabytes(bytes int64) string { return fmt.Sprintf("%.1f MB", float64(bytes)/1e6) }
