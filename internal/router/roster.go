package router

import (
	"context"
	"maps"
	"slices"
	"sync"
	"sync/atomic"

	"baton/internal/api"
	"baton/internal/discovery"
	"baton/internal/router/failover"
	"baton/internal/router/placement"
)

// roster is the workers of the moment. Requests read its view, and take no lock.
type roster struct {
	view     atomic.Pointer[view]
	watchers sync.WaitGroup

	mu      sync.Mutex
	members []discovery.Member
	// workers also has those that are no longer listed, until their last call has ended.
	workers map[string]*worker
}

// view is never edited: each change of the list, or of a worker's facts, makes a new one.
type view struct {
	failover.Fleet
	members []discovery.Member // in the roles that they play now
	workers []*worker
	at      map[string]*worker
	// unfit is why no new request can be served, or nil.
	unfit error
	// hasForeign says that some worker is not Baton's. The vocabulary is the largest, or 0 if none is known.
	hasForeign bool
	vocabulary int
	outdated   chan struct{} // closed once there is a newer view
}

func (r *router) view() *view { return r.roster.view.Load() }

// setMembers takes discovery's list, and watches each new worker until it has left or ctx ends.
func (r *router) setMembers(ctx context.Context, members []discovery.Member) {
	r.roster.mu.Lock()
	defer r.roster.mu.Unlock()
	r.roster.members = members
	for _, m := range members {
		if address := m.Address(); r.roster.workers[address] == nil {
			w := newWorker(address, r.workerChanged)
			r.roster.workers[address] = w
			r.roster.watchers.Go(func() { r.watch(ctx, w) })
		}
	}
	r.renewView()
}

func (r *router) workerChanged() {
	r.roster.mu.Lock()
	defer r.roster.mu.Unlock()
	r.renewView()
}

// dropIfGone reports whether w has left. Until its calls have ended it must still be
// watched, since the reason why it is no longer listed may be that it has frozen.
func (r *router) dropIfGone(w *worker) bool {
	r.roster.mu.Lock()
	defer r.roster.mu.Unlock()
	if r.view().at[w.address] != nil || w.callCount() > 0 {
		return false
	}
	delete(r.roster.workers, w.address)
	return true
}

// renewView needs the roster's lock.
func (r *router) renewView() {
	v := &view{at: map[string]*worker{}, outdated: make(chan struct{})}
	roles, languages := map[*worker][]placement.Role{}, map[string]string{}
	for _, m := range r.roster.members {
		w := r.roster.workers[m.Address()]
		f := w.current()
		m.Role = playedRole(m.Role, f)
		if role := placedRoles[m.Role]; !slices.Contains(roles[w], role) && (role == placement.Generation || !r.cfg.BenchmarkGenOnly) {
			roles[w] = append(roles[w], role)
			v.add(m, w, f)
		}
		if f.language != "" && f.snapshot(w.address).Serves() {
			languages[w.address] = f.language
		}
	}
	for _, w := range v.workers {
		w.mu.Lock()
		w.roles = roles[w]
		w.mu.Unlock()
	}
	v.Fleet = v.Prepared()
	v.unfit = v.Check()
	r.placer.SetWorkers(addressesOf(v.Context), addressesOf(v.Generation))
	r.placer.SetLanguages(languages)
	earlier := r.roster.view.Swap(v)
	r.gate.SetLimits(r.limits(v))
	if earlier != nil {
		close(earlier.outdated)
		r.logChanges(earlier, v)
	}
}

var placedRoles = map[discovery.Role]placement.Role{discovery.Context: placement.Context, discovery.Generation: placement.Generation}

// playedRole lets a worker's own word beat the list's, which may be a file that was written long ago.
func playedRole(listed discovery.Role, f facts) discovery.Role {
	switch f.role {
	case api.RoleContext:
		return discovery.Context
	case api.RoleGeneration:
		return discovery.Generation
	}
	return listed
}

func (v *view) add(m discovery.Member, w *worker, f facts) {
	if v.members = append(v.members, m); m.Role == discovery.Context {
		v.Context = append(v.Context, f.snapshot(w.address))
	} else {
		v.Generation = append(v.Generation, f.snapshot(w.address))
	}
	if v.at[w.address] == nil {
		v.workers, v.at[w.address] = append(v.workers, w), w
	}
	v.hasForeign, v.vocabulary = v.hasForeign || f.isForeign, max(v.vocabulary, f.vocabulary)
}

// place is one worker in one role.
type place struct {
	role    placement.Role
	address string
}

// places yields each worker's state in each of its roles.
func (v *view) places(yield func(place, failover.State) bool) {
	for _, role := range []placement.Role{placement.Context, placement.Generation} {
		for _, w := range v.inRole(role) {
			if !yield(place{role, w.Address}, w.State) {
				return
			}
		}
	}
}

func (v *view) inRole(role placement.Role) []failover.Worker {
	if role == placement.Context {
		return v.Context
	}
	return v.Generation
}

func (r *router) logChanges(earlier, v *view) {
	if !r.ready.Load() {
		return
	}
	was := maps.Collect(earlier.places)
	for p, state := range v.places {
		if was[p] != state {
			r.log.Info("a worker is "+string(state), "role", p.role, "worker", p.address)
		}
		delete(was, p)
	}
	for p := range was {
		r.log.Info("a worker has left its role", "role", p.role, "worker", p.address)
	}
}

func addressesOf(workers []failover.Worker) []string {
	addresses := make([]string, len(workers))
	for i, w := range workers {
		addresses[i] = w.Address
	}
	return addresses
}

func countServing(workers []failover.Worker) (n int) {
	for _, w := range workers {
		if w.Serves() {
			n++
		}
	}
	return n
}
