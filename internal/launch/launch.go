// Package launch runs a router and its workers as child processes on this
// machine, and stops them together. It restarts nothing.
package launch

import (
	"context"
	"fmt"
	"log/slog"
	"strings"
	"sync"
	"time"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/device/cpu"
)

// workerHost is an address and not a name, so that no resolver can send the
// router to another interface than the one that a worker bound.
const workerHost = "127.0.0.1"

// Options describe what [Run] starts.
type Options struct {
	// Worker holds every worker's options, but for its address and role.
	Worker config.Worker
	// Context and Generation count the workers of each role.
	Context, Generation int
	// Host and Port are the router's address; port 0 takes any free one.
	Host string
	Port int
	// RequestTimeout bounds each of the router's calls to a worker.
	RequestTimeout time.Duration
	// LogLevel is the children's --log_level.
	LogLevel string
}

// Run starts everything, calls whenReady, and stops everything once that
// returns. If a child exits first, whenReady's context ends and Run says why.
// No child outlives Run, or this process.
func Run(ctx context.Context, opts Options, log *slog.Logger, whenReady func(context.Context, Service) error) error {
	err := tryMachine(opts)
	if err != nil {
		return err
	}
	if opts.Worker, err = download(ctx, opts.Worker); err != nil {
		return err
	}

	ctx, fail := context.WithCancelCause(ctx)
	defer fail(nil)
	g := &group{log: log, logLevel: opts.LogLevel, fail: fail}
	defer g.stop()
	url, err := g.startAll(ctx, opts)
	if err == nil {
		log.Info(readyMessage, "url", url)
		err = whenReady(ctx, describe(url, opts.Worker))
	}
	if ctx.Err() != nil {
		return context.Cause(ctx)
	}
	return err
}

// tryMachine finds a busy port, or kernels or cores that this machine lacks,
// before a download is spent on them.
func tryMachine(opts Options) error {
	listener, _, err := api.Listen(opts.Host, opts.Port)
	if err != nil {
		return err
	}
	_ = listener.Close() // never used
	w := opts.Worker
	if w.Kernels == "" && len(w.Cores) == 0 {
		return nil
	}
	dev, err := cpu.New(cpu.Options{Threads: w.Threads, Kernels: w.Kernels, Cores: w.Cores, Log: slog.New(slog.DiscardHandler)})
	if err != nil {
		return err
	}
	return dev.Close()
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
func (g *group) startAll(ctx context.Context, opts Options) (string, error) {
	for i, w := range thisMachine().share(opts.Worker, opts.Context+opts.Generation) {
		w.ServerRole = config.RoleContext
		if i >= opts.Context {
			w.ServerRole, i = config.RoleGeneration, i-opts.Context
		}
		if err := g.startWorker(i, w); err != nil {
			return "", err
		}
	}
	var addresses []string
	for _, c := range g.children {
		url, err := c.waitReady(ctx)
		if err != nil {
			return "", err
		}
		addresses = append(addresses, strings.TrimPrefix(url, "http://"))
	}
	router, err := g.startRouter(opts, addresses)
	if err != nil {
		return "", err
	}
	return router.waitReady(ctx)
}

func (g *group) startWorker(index int, w config.Worker) error {
	w.Host, w.Port = workerHost, 0
	yaml, err := config.Marshal(w)
	if err != nil {
		return err
	}
	// The role is repeated as a flag so that ps tells the workers apart.
	role := strings.ToLower(w.ServerRole)
	_, err = g.start(fmt.Sprintf("%s-%d", role, index), yaml, "serve", "--server_role", role)
	return err
}

func (g *group) startRouter(opts Options, addresses []string) (*child, error) {
	d := config.DefaultDisagg()
	d.Hostname, d.Port = opts.Host, opts.Port
	d.ContextServers.NumInstances, d.ContextServers.URLs = opts.Context, addresses[:opts.Context]
	d.GenerationServers.NumInstances, d.GenerationServers.URLs = opts.Generation, addresses[opts.Context:]
	yaml, err := config.Marshal(d)
	if err != nil {
		return nil, err
	}
	return g.start("router", yaml, "disaggregated", fmt.Sprintf("--request_timeout=%.9f", opts.RequestTimeout.Seconds()))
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
