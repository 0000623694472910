package router

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const (
	releaseTimeout = 5 * time.Second
	// releaseGrace is how long a router that is stopping waits for its releases.
	releaseGrace = 500 * time.Millisecond
)

// releaser frees holds in the background, since the request that left one has
// often been cancelled. If a release fails, the hold's lease still ends it.
type releaser struct {
	client  *client
	log     *slog.Logger
	ctx     context.Context
	abandon context.CancelFunc
	pending sync.WaitGroup
}

func newReleaser(c *client, log *slog.Logger) *releaser {
	r := &releaser{client: c, log: log}
	r.ctx, r.abandon = context.WithCancel(context.Background())
	return r
}

func (r *releaser) release(to *worker, m message) {
	r.pending.Go(func() {
		ctx, cancel := context.WithTimeout(r.ctx, releaseTimeout)
		defer cancel()
		response, err := r.client.call(ctx, to, m)
		if err != nil {
			r.log.Debug("could not release a hold; its lease will end it", "error", err)
			return
		}
		response.close()
	})
}

// close must follow the last release.
func (r *releaser) close() {
	defer r.abandon()
	defer time.AfterFunc(releaseGrace, r.abandon).Stop()
	r.pending.Wait()
}
