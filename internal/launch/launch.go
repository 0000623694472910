// Package launch runs a router and its workers as child processes on this
// machine, starts a worker again if it dies, and stops them together.
package launch

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"sync/atomic"
	"syscall"

	"baton/internal/config"
)

// Run starts everything, calls whenReady, and stops everything once that
// returns. If the router exits first, or no worker is left that could
// generate, whenReady's context ends and Run says why.
// After SIGTERM the router first finishes its requests.
// No child outlives Run, or this process. The children get logLevel as their --log_level.
func Run(ctx context.Context, cfg config.Disagg, logLevel string, log *slog.Logger, whenReady func(context.Context, Service) error) error {
	if err := tryMachine(cfg); err != nil {
		return err
	}
	guard, err := connect(&cfg, log)
	if err != nil {
		return err
	}
	if err := download(ctx, &cfg); err != nil {
		return err
	}

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	g := &group{log: log, logLevel: logLevel, fail: fail, stopping: make(chan struct{})}
	defer g.stop()
	url, err := g.startAll(ctx, cfg)
	if err == nil {
		log.Info(ReadyMessage, "url", url)
		err = whenReady(ctx, describe(url, cfg, guard))
		if isTermination(context.Cause(ctx)) {
			g.router.drain(cfg.DrainTimeout())
		}
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// isTermination tells SIGTERM from Ctrl-C, by the cause that signal.NotifyContext gives.
func isTermination(cause error) bool {
	return cause != nil && strings.HasPrefix(cause.Error(), syscall.SIGTERM.String())
}

// A group is the children of one Run.
type group struct {
	log      *slog.Logger
	logLevel string
	// fail is told of each exit that ends the service, and keeps the first.
	fail context.CancelCauseFunc
	// children are those that are not started again; each keeper stops its own.
	children []*child
	router   *child
	keepers  sync.WaitGroup
	stopping chan struct{}
	// generators counts the workers that can generate and have not been given up.
	generators atomic.Int64
}

// startAll returns the router's URL once everything is ready. A router that is
// told its workers' addresses starts after them, and one that discovers them before.
func (g *group) startAll(ctx context.Context, cfg config.Disagg) (_ string, err error) {
	var router *child
	if discovers(cfg) {
		if router, err = g.startRouter(cfg); err != nil {
			return "", err
		}
	}
	workers := plan(cfg)
	var children []*child
	if usesMPI(workers) {
		children, err = g.startJob(workers)
	} else {
		children, err = g.startWorkers(workers)
	}
	if err != nil {
		return "", err
	}
	for i, w := range workers {
		url, err := children[i].waitReady(ctx)
		if err != nil {
			return "", err
		}
		if section := cfg.Sections()[w.section]; router == nil && w.options.Port == 0 {
			section.URLs = append(section.URLs, addressOf(url))
		}
	}
	if router == nil {
		if router, err = g.startRouter(cfg); err != nil {
			return "", err
		}
	}
	return router.waitReady(ctx)
}

func (g *group) startRouter(cfg config.Disagg) (*child, error) {
	if discovers(cfg) {
		cfg.ContextServers.URLs, cfg.GenerationServers.URLs = nil, nil // they only say where workers listen
	}
	yaml, err := config.Marshal(cfg)
	if err != nil {
		return nil, err
	}
	c, err := g.start("router", yaml, "disaggregated", fmt.Sprintf("--request_timeout=%.9f", cfg.RequestTimeout.Seconds()))
	if err != nil {
		return nil, err
	}
	g.router, g.children = c, append(g.children, c)
	go func() {
		<-c.exited
		g.fail(c.exitError())
	}()
	return c, nil
}

func (g *group) start(name string, yaml []byte, args ...string) (*child, error) {
	args = append(args, "--config", "-", "--log_level", g.logLevel, "--"+SupervisedFlag)
	c, err := startChild(name, args, yaml, g.log)
	if err != nil {
		return nil, fmt.Errorf("start %s: %w", name, err)
	}
	return c, nil
}

func (g *group) stop() {
	close(g.stopping)
	var stopping sync.WaitGroup
	for _, c := range g.children {
		stopping.Go(c.stop)
	}
	stopping.Wait()
	g.keepers.Wait()
}
