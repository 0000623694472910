// Package launch runs a router and its workers as child processes on this
// machine, and stops them together. It restarts nothing.
package launch

import (
	"cmp"
	"context"
	"crypto/rand"
	"fmt"
	"log/slog"
	"strings"
	"sync"

	"baton/internal/config"
)

// Run starts everything, calls whenReady, and stops everything once that
// returns. If a child exits first, whenReady's context ends and Run says why.
// No child outlives Run, or this process. The children get logLevel as their --log_level.
func Run(ctx context.Context, cfg config.Disagg, logLevel string, log *slog.Logger, whenReady func(context.Context, Service) error) error {
	if err := tryMachine(cfg); err != nil {
		return err
	}
	if err := download(ctx, &cfg); err != nil {
		return err
	}
	// Other users of this machine can reach the workers' ports. With a key, only
	// this router can make a worker dial an address.
	cfg.SetAuthKey(cmp.Or(cfg.InternalRequestAuthKey, config.Secret(rand.Text())))

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	g := &group{log: log, logLevel: logLevel, fail: fail}
	defer g.stop()
	url, err := g.startAll(ctx, cfg)
	if err == nil {
		log.Info(ReadyMessage, "url", url)
		err = whenReady(ctx, describe(url, plan(cfg)[0].options))
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// A group is the children of one Run.
type group struct {
	log      *slog.Logger
	logLevel string
	// fail is told of each exit, and keeps the first.
	fail     context.CancelCauseFunc
	children []*child
}

// startAll starts the workers, then a router that knows their addresses, and
// returns the router's URL.
func (g *group) startAll(ctx context.Context, cfg config.Disagg) (string, error) {
	workers := plan(cfg)
	thisMachine().share(workers)
	for _, w := range workers {
		if err := g.startWorker(w); err != nil {
			return "", err
		}
	}
	for i, w := range workers {
		url, err := g.children[i].waitReady(ctx)
		if err != nil {
			return "", err
		}
		if w.options.Port == 0 {
			section := cfg.Sections()[w.section]
			section.URLs = append(section.URLs, strings.TrimPrefix(url, "http://"))
		}
	}
	yaml, err := config.Marshal(cfg)
	if err != nil {
		return "", err
	}
	router, err := g.start("router", yaml, "disaggregated", fmt.Sprintf("--request_timeout=%.9f", cfg.RequestTimeout.Seconds()))
	if err != nil {
		return "", err
	}
	return router.waitReady(ctx)
}

func (g *group) startWorker(w worker) error {
	yaml, err := config.Marshal(w.options)
	if err != nil {
		return err
	}
	args := []string{"serve"}
	if role := w.options.ServerRole; role != "" {
		// The role is repeated as a flag so that ps tells the workers apart.
		args = append(args, "--server_role", strings.ToLower(role))
	}
	_, err = g.start(w.name, yaml, args...)
	return err
}

func (g *group) start(name string, yaml []byte, args ...string) (*child, error) {
	args = append(args, "--config", "-", "--log_level", g.logLevel, "--"+SupervisedFlag)
	c, err := startChild(name, args, yaml, g.log)
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", name, err)
	}
	g.children = append(g.children, c)
	go func() {
		<-c.exited
		g.fail(c.exitError())
	}()
	return c, nil
}

func (g *group) stop() {
	var stopping sync.WaitGroup
	for _, c := range g.children {
		stopping.Go(c.stop)
	}
	stopping.Wait()
}
