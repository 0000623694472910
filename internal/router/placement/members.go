package placement

import (
	"context"
	"fmt"
	"sync"

	"baton/internal/config"
	"baton/internal/idle"
)

// tracker keeps the router's picture of one address up to date, whatever its roles.
type tracker interface {
	// begin learns what can be had at once, and run the rest, until ctx ends.
	begin(ctx context.Context)
	run(ctx context.Context)
	// wake says that a call there has ended.
	wake()
	// caches has one for each data-parallel rank. If they change, the tracker calls the Placer's reseat.
	caches() []*cache
	// retire retires the caches, for good.
	retire()
	interest() interest
}

// interest is what the roles that a worker plays need to know of it.
type interest struct {
	caches, loads bool
	index         string // the prefix_index, if caches
}

// SetWorkers replaces the addresses of both roles. A worker that leaves keeps its live
// calls until they end, and one that changes its role keeps the picture of its cache.
func (p *Placer) SetWorkers(contextWorkers, generationWorkers []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	earlier := p.trackers
	p.trackers = make(map[string]tracker, len(earlier))
	p.listed = map[*group][]string{p.context: contextWorkers, p.generation: generationWorkers}
	for address, w := range p.wants() {
		if t := earlier[address]; t != nil && t.interest() == w.interest {
			p.trackers[address] = t
		} else if isEngine(p.options.Config) {
			p.trackers[address] = newEngine(p, address, w)
		} else if w.caches {
			p.trackers[address] = newFollower(p, address, w)
		}
	}
	p.seatAll()
	for address, t := range earlier {
		if p.trackers[address] != t {
			t.retire()
		}
		if p.trackers[address] == nil {
			p.metrics.forget(address)
		}
	}
	idle.Wake(p.changed)
}

// want is the interest in a worker, and the section that describes it.
type want struct {
	interest
	servers *config.Servers
}

func (p *Placer) wants() map[string]want {
	wants := map[string]want{}
	for _, g := range []*group{p.context, p.generation} {
		for _, address := range p.listed[g] {
			w := wants[address]
			if w.servers == nil || g.caches && !w.caches {
				w.servers, w.caches, w.index = &g.servers, g.caches, g.index
			}
			w.loads = w.loads || g.loads
			wants[address] = w
		}
	}
	return wants
}

func (p *Placer) reseat() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.seatAll()
}

func (p *Placer) seatAll() {
	for g, addresses := range p.listed {
		g.setMembers(addresses, p.trackers)
	}
}

func (p *Placer) following() map[string]tracker {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.trackers // which is replaced, and never edited
}

// Run follows the workers' caches, loads and tokenizers until ctx ends. Call it after Prepare.
func (p *Placer) Run(ctx context.Context) {
	var all sync.WaitGroup
	defer all.Wait()
	all.Go(func() { p.followLanguage(ctx) })
	type job struct {
		address string
		stop    context.CancelFunc
	}
	running := map[tracker]job{}
	for {
		wanted := p.following()
		for t, j := range running {
			if wanted[j.address] != t {
				j.stop()
				delete(running, t)
			}
		}
		for address, t := range wanted {
			if _, runs := running[t]; !runs {
				listed, stop := context.WithCancel(ctx)
				running[t] = job{address, stop}
				all.Go(func() { t.run(listed) })
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-p.changed:
		}
	}
}

func (g *group) setMembers(addresses []string, trackers map[string]tracker) {
	g.mu.Lock()
	defer g.mu.Unlock()
	for _, m := range g.members {
		m.listed = false
	}
	g.places, g.offered, g.kept, g.open = make([]place, 0, len(g.places)), nil, nil, nil
	for _, address := range addresses {
		t, caches := trackers[address], []*cache{nil}
		if t != nil {
			caches = t.caches()
		}
		for rank, c := range caches {
			g.places = append(g.places, place{address, len(g.places), rank, len(caches), g.seat(address, rank), c, t})
		}
		g.members[address].listed = true
	}
	for address := range g.members {
		g.forgetIfGone(address)
	}
}

// seat makes the member and its seat, if need be.
func (g *group) seat(address string, rank int) *seat {
	if g.members[address] == nil {
		g.members[address] = &member{}
	}
	m := g.members[address]
	for len(m.seats) <= rank {
		m.seats = append(m.seats, &seat{name: fmt.Sprint(address, "#", len(m.seats))})
	}
	return m.seats[rank]
}

// forgetIfGone drops all that is known of a worker once it has left, and its last call has ended.
func (g *group) forgetIfGone(address string) {
	m := g.members[address]
	if m == nil || m.listed || m.calls() > 0 {
		return
	}
	delete(g.members, address)
	if remembering, ok := g.policy.(interface{ Forget(address string) }); ok {
		for _, s := range m.seats {
			remembering.Forget(s.name)
		}
	}
}
