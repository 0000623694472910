package launch

import (
	"errors"
	"fmt"
	"log/slog"
	"net"
	"slices"
	"strconv"
	"strings"
	"syscall"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/device/cpu"
)

// workerHost is an address and not a name, so that no resolver can send the
// router to another interface than the one that a worker bound.
const workerHost = "127.0.0.1"

// roles are in the order of [config.Disagg.Sections].
var roles = []string{config.RoleContext, config.RoleGeneration}

// A worker is one process to start. Its port is 0 if its section lists no addresses.
type worker struct {
	name    string
	section int
	options config.Worker
}

// plan lists the workers, context ones first. An address that stands in both
// sections is one worker with no fixed role.
func plan(cfg config.Disagg) []worker {
	var workers []worker
	for s, section := range cfg.Sections() {
		for i := range section.NumInstances {
			w := worker{name: fmt.Sprintf("%s-%d", strings.ToLower(roles[s]), i), section: s, options: section.Worker}
			w.options.ServerRole, w.options.Host, w.options.Port = roles[s], workerHost, 0
			if len(section.URLs) > 0 {
				address := section.URLs[i]
				w.options.Host, w.options.Port = splitAddress(address)
				if slices.Contains(cfg.ContextServers.URLs, address) && slices.Contains(cfg.GenerationServers.URLs, address) {
					if roles[s] == config.RoleGeneration {
						continue
					}
					w.name, w.options.ServerRole = fmt.Sprintf("mixed-%d", i), ""
				}
			}
			workers = append(workers, w)
		}
	}
	return workers
}

// splitAddress takes an address that package config has checked.
func splitAddress(address string) (host string, port int) {
	host, digits, _ := net.SplitHostPort(address)
	port, _ = strconv.Atoi(digits)
	return host, port
}

// addressOf returns the host:port of a URL that a child has logged.
func addressOf(url string) string {
	_, address, _ := strings.Cut(url, "://")
	return address
}

// tryMachine finds an address, kernels or cores that cannot be had here, before
// a download is spent on them.
func tryMachine(cfg config.Disagg) error {
	if err := tryAddresses(cfg); err != nil {
		return err
	}
	for _, section := range cfg.Sections() {
		w := section.Worker
		if section.NumInstances == 0 || w.Kernels == "" && len(w.Cores) == 0 {
			continue
		}
		dev, err := cpu.New(cpu.Options{Threads: w.Threads, Kernels: w.Kernels, Cores: w.Cores, Log: slog.New(slog.DiscardHandler)})
		if err == nil {
			err = dev.Close()
		}
		if err != nil {
			return err
		}
	}
	return nil
}

// tryAddresses holds all the ports at once, so that two names for one are found too.
func tryAddresses(cfg config.Disagg) error {
	router, _, err := api.Listen(cfg.Hostname, cfg.Port)
	if err != nil {
		return err
	}
	defer func() { _ = router.Close() }()
	for _, w := range plan(cfg) {
		if w.options.Port == 0 {
			continue
		}
		listener, _, err := api.Listen(w.options.Host, w.options.Port)
		if _, isUnknown := errors.AsType[*net.DNSError](err); isUnknown || errors.Is(err, syscall.EADDRNOTAVAIL) {
			return fmt.Errorf("%s: %w: baton up starts workers on this machine only, so leave urls out, or run baton serve on each machine", w.name, err)
		}
		if err != nil {
			return fmt.Errorf("%s: %w", w.name, err)
		}
		defer func() { _ = listener.Close() }()
	}
	return nil
}
