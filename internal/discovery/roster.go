package discovery

import (
	"context"
	"errors"
	"net/http"
	"slices"
	"sync"
	"syscall"
	"time"

	"baton/internal/api"
	"baton/internal/idle"
)

const (
	probeTimeout  = 2 * time.Second
	probeInterval = time.Second
	// probePatience is how many probes in a row a busy worker may leave unanswered.
	probePatience = 3
)

// A roster turns a store's records into members. A record that has gone proves
// nothing, since the store may have lost it or been out of the worker's reach. So
// its worker stays until it is listed again, or is no longer healthy, as when it drains.
type roster struct {
	// list reports all records whenever they may have changed, until ctx ends.
	list    func(ctx context.Context, report func(records))
	parse   parser
	prober  prober
	monitor *monitor

	mu       sync.Mutex
	known    []Member
	unlisted map[string]context.CancelFunc // by address; ends the probes
	probes   sync.WaitGroup
}

func (r *roster) follow(ctx context.Context, report func([]Member)) {
	defer r.probes.Wait()
	r.unlisted = map[string]context.CancelFunc{}
	r.update(ctx, nil, report)
	r.list(ctx, func(all records) { r.update(ctx, r.read(all), report) })
}

// read keeps the newest good records of each address.
func (r *roster) read(all records) map[string][]entry {
	listed, bad := map[string][]entry{}, map[string]string{}
	for key, value := range all {
		e, err := r.parse(key, value)
		if err != nil {
			bad[key] = err.Error()
			continue
		}
		switch others := listed[e.Address()]; {
		case len(others) == 0 || e.writtenMS > others[0].writtenMS:
			listed[e.Address()] = []entry{e}
		case e.writtenMS == others[0].writtenMS:
			if i := slices.IndexFunc(others, func(other entry) bool { return other.Role == e.Role }); i < 0 {
				listed[e.Address()] = append(others, e)
			} else if e.ID > others[i].ID {
				others[i] = e
			}
		}
	}
	r.monitor.skip(bad)
	return listed
}

func (r *roster) update(ctx context.Context, listed map[string][]entry, report func([]Member)) {
	r.mu.Lock()
	defer r.mu.Unlock()
	r.known = slices.DeleteFunc(r.known, func(m Member) bool { return listed[m.Address()] != nil })
	for _, m := range r.known {
		if address := m.Address(); r.unlisted[address] == nil {
			probing, stop := context.WithCancel(ctx)
			r.unlisted[address] = stop
			r.probes.Go(func() { r.dropOnceUnhealthy(probing, address, report) })
		}
	}
	for address, entries := range listed {
		r.stopProbing(address)
		for _, e := range entries {
			r.known = append(r.known, e.Member)
		}
	}
	report(slices.Clone(r.known))
}

func (r *roster) stopProbing(address string) {
	if stop := r.unlisted[address]; stop != nil {
		stop()
		delete(r.unlisted, address)
	}
}

func (r *roster) dropOnceUnhealthy(ctx context.Context, address string, report func([]Member)) {
	r.prober.whileHealthy(ctx, address)
	r.mu.Lock()
	defer r.mu.Unlock()
	if ctx.Err() == nil {
		r.stopProbing(address)
		r.known = slices.DeleteFunc(r.known, func(m Member) bool { return m.Address() == address })
		report(slices.Clone(r.known))
	}
}

// deadKeys finds the records of workers that died, in a store that has no leases.
// Only a refused connection counts: a worker that is merely out of this router's
// reach may serve others, and TensorRT-LLM's never register twice.
func (r *roster) deadKeys(ctx context.Context, all records) []string {
	var mu sync.Mutex
	var checks sync.WaitGroup
	var dead []string
	for key, value := range all {
		if e, err := r.parse(key, value); err == nil {
			checks.Go(func() {
				if errors.Is(r.prober.probe(ctx, e.Address()), syscall.ECONNREFUSED) {
					mu.Lock()
					defer mu.Unlock()
					dead = append(dead, key)
				}
			})
		}
	}
	checks.Wait()
	return dead
}

type prober struct {
	peers   http.RoundTripper
	timeout time.Duration
}

func (p prober) whileHealthy(ctx context.Context, address string) {
	for unanswered := 0; ; {
		switch err := p.probe(ctx, address); {
		case err == nil:
			unanswered = 0
		case errors.Is(err, context.DeadlineExceeded):
			unanswered++
		default:
			return
		}
		if unanswered == probePatience || !idle.For(ctx, probeInterval) {
			return
		}
	}
}

func (p prober) probe(ctx context.Context, address string) error {
	ctx, cancel := context.WithTimeout(ctx, p.timeout)
	defer cancel()
	request, err := http.NewRequestWithContext(ctx, http.MethodGet, "http://"+address+api.HealthPath, nil)
	if err != nil {
		return err
	}
	response, err := p.peers.RoundTrip(request)
	if err != nil {
		return err
	}
	_ = response.Body.Close() // the status says it all
	if response.StatusCode != http.StatusOK {
		return errors.New(response.Status)
	}
	return nil
}
