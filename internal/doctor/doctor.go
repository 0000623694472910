// Package doctor tries a hand-over between each pair of a running cluster's
// workers, with the requests that a router would send, and says how each went.
// It changes no setting, and leaves the transfer itself to the workers.
package doctor

import (
	"context"
	"errors"
	"fmt"
	"io"
	"time"

	"baton/internal/api"
	"baton/internal/config"
)

// Options say how each pair is tried.
type Options struct {
	PromptTokens int
	// Timeout bounds one request to a worker.
	Timeout time.Duration
}

// Run writes a line for each pair as it is tried, and fails if one did.
func Run(ctx context.Context, cfg config.Disagg, options Options, out io.Writer) error {
	c, err := newClient(cfg, options)
	if err != nil {
		return err
	}
	pairs, err := c.findPairs(ctx, cfg)
	if err != nil {
		return err
	}
	failed := 0
	for _, p := range pairs {
		transfer, err := c.try(ctx, p)
		if ctx.Err() != nil {
			return context.Cause(ctx)
		}
		line := fmt.Sprintf("ok      %s -> %s  %s", p.context, p.generation, describe(transfer))
		if err != nil {
			failed++
			line = fmt.Sprintf("FAILED  %s -> %s  %v", p.context, p.generation, err)
		}
		if _, err := fmt.Fprintln(out, line); err != nil {
			return err
		}
	}
	if failed > 0 {
		return fmt.Errorf("%d of %d pairs cannot hand over KV", failed, len(pairs))
	}
	return nil
}

func describe(t api.Transfer) string {
	megabytes := float64(t.Bytes) / 1e6
	return fmt.Sprintf("%s, %.2f MB in %.1f ms, %.0f MB/s", t.Transport, megabytes, t.Took.Seconds()*1e3, megabytes/max(t.Took, 1).Seconds())
}

// A pair is two workers' addresses.
type pair struct{ context, generation string }

// findPairs asks the router for the workers that the file does not list.
func (c *client) findPairs(ctx context.Context, cfg config.Disagg) ([]pair, error) {
	contexts, generations := cfg.ContextServers.URLs, cfg.GenerationServers.URLs
	if cfg.HasStore() || len(generations) == 0 || len(contexts) == 0 && cfg.ContextServers.NumInstances > 0 {
		var err error
		if contexts, generations, err = c.routersWorkers(ctx, cfg); err != nil {
			return nil, fmt.Errorf("the file does not list the workers, and the router did not either: %w", err)
		}
	}
	var pairs []pair
	for _, context := range contexts {
		for _, generation := range generations {
			if context != generation {
				pairs = append(pairs, pair{context, generation})
			}
		}
	}
	if len(pairs) == 0 {
		return nil, errors.New("there is no pair to try: it takes a context worker and another worker that generates")
	}
	return pairs, nil
}

// try returns the second of two hand-overs, since the first also sets up connections.
func (c *client) try(ctx context.Context, p pair) (api.Transfer, error) {
	if _, err := c.handOver(ctx, p); err != nil {
		return api.Transfer{}, err
	}
	return c.handOver(ctx, p)
}
