package launch

import (
	"fmt"
	"strings"
	"time"

	"baton/internal/config"
)

const (
	firstBackoff = 100 * time.Millisecond
	lastBackoff  = 10 * time.Second
	// steadyTime is how long a worker must run for its earlier deaths to be forgotten.
	steadyTime = time.Minute
	// maxFailedStarts in a row make a worker one that cannot start.
	maxFailedStarts = 5
)

// startWorkers returns the first process of each worker, and keeps them running until the group stops.
func (g *group) startWorkers(workers []worker) ([]*child, error) {
	thisMachine().share(workers)
	var children []*child
	for _, w := range workers {
		c, err := g.startWorker(w)
		if err != nil {
			return nil, err
		}
		if w.generates() {
			g.generators.Add(1)
		}
		children = append(children, c)
		g.keepers.Go(func() { g.keep(w, c) })
	}
	return children, nil
}

func (w worker) generates() bool { return w.options.ServerRole != config.RoleContext }

func (g *group) startWorker(w worker) (*child, error) {
	yaml, err := config.Marshal(w.options)
	if err != nil {
		return nil, err
	}
	args := []string{"serve"}
	if role := w.options.ServerRole; role != "" {
		// The role is repeated as a flag so that ps tells the workers apart.
		args = append(args, "--server_role", strings.ToLower(role))
	}
	return g.start(w.name, yaml, args...)
}

// keep starts w again, at the address that the router knows, whenever it exits.
// A worker that has never been ready is not tried twice: its options are at fault.
func (g *group) keep(w worker, c *child) {
	if !g.outlives(c) {
		return
	}
	if c.url == "" {
		g.fail(c.exitError())
		return
	}
	_, w.options.Port = splitAddress(addressOf(c.url))
	cause, backoff := c.exitError(), firstBackoff
	for failedStarts := 0; failedStarts < maxFailedStarts; backoff = min(2*backoff, lastBackoff) {
		g.log.Warn(c.prefix("restarting"), "after", backoff, "cause", cause)
		select {
		case <-g.stopping:
			return
		case <-time.After(backoff):
		}
		began := time.Now()
		failedStarts++
		next, err := g.startWorker(w)
		if cause = err; err != nil {
			continue
		}
		if !g.outlives(next) {
			return
		}
		if cause = next.exitError(); next.url != "" {
			failedStarts = 0
		}
		if time.Since(began) > steadyTime {
			backoff = firstBackoff / 2
		}
	}
	g.giveUp(w, cause)
}

func (g *group) giveUp(w worker, cause error) {
	err := fmt.Errorf("gave up on %s, which failed to start %d times in a row: %w", w.name, maxFailedStarts, cause)
	if w.generates() && g.generators.Add(-1) == 0 {
		g.fail(err)
		return
	}
	g.log.Error("the other workers go on", "error", err)
}

// outlives returns once c is gone, and reports whether the group goes on.
func (g *group) outlives(c *child) bool {
	defer c.stop()
	select {
	case <-c.exited:
		return true
	case <-g.stopping:
		return false
	}
}
