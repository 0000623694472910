package placement

import (
	"slices"
	"sync"

	"baton/internal/config"
	"baton/internal/router/policy"
)

// group is the workers of one role.
type group struct {
	role    Role
	servers config.Servers

	mu      sync.Mutex         // for these, the seats and the policy
	places  []place            // replaced, and never edited
	members map[string]*member // by address; also those that have left, until their last call ends
	live    policy.Kin[*Call]
	// offered are the addresses of the latest pick, which are nearly always those of the next, and kept their places.
	offered []string
	kept    []place
	// usual is a running mean of the calls, which stands in for those that only an engine knows of.
	usual      load
	candidates []policy.Candidate // kept for its room
	open       []place            // likewise
	rule
}

// member is one address in one role.
type member struct {
	listed bool
	seats  []*seat // by rank
}

// seat holds the live calls of one rank in one role.
type seat struct {
	name  string
	calls []*Call
	loads []load // of each call
	total load
	// coming is how many blocks of the prompt that is being placed its calls have. It is 0 between picks.
	coming int
}

// load is the size of a prompt for policies that weigh those, and the tokens of work that a call stands for.
type load struct{ size, work int }

// place is one thing that a policy can pick: a worker, or one of its data-parallel ranks.
type place struct {
	address               string
	position, rank, ranks int
	seat                  *seat
	cache                 *cache  // nil if nothing is followed there
	tracker               tracker // likewise
}

func (p *Placer) newGroup(role Role, servers config.Servers) (*group, error) {
	rule, err := newRule(role, servers, p.options.Config)
	if err != nil {
		return nil, err
	}
	if _, first := rule.policy.(*policy.CacheShare); first {
		p.options.Log.Info("kv_cache_aware scores by the share of the prompt that is cached; setting load_weight or load_cap makes it score by blocks", "role", role)
	}
	return &group{role: role, servers: servers, rule: rule, members: map[string]*member{}}, nil
}

// requests counts the live calls at each address.
func (g *group) requests() map[string]int {
	g.mu.Lock()
	defer g.mu.Unlock()
	counts := make(map[string]int, len(g.members))
	for address, m := range g.members {
		counts[address] = m.calls()
	}
	return counts
}

func (m *member) calls() (count int) {
	for _, s := range m.seats {
		count += len(s.calls)
	}
	return count
}

// configuredBlockSize is what the file says of the workers' blocks, or 0.
func configuredBlockSize(servers config.Servers) int {
	switch servers.Router.Type {
	case config.RouterKVCacheAware, config.RouterLeastWork:
		return servers.Router.TokensPerBlock
	}
	if size := servers.Worker.KVCache.TokensPerBlock; size != defaultBlockSize {
		return size
	}
	return 0
}

// among returns the places at some addresses, or all if none is given.
func (g *group) among(addresses []string) []place {
	g.mu.Lock()
	defer g.mu.Unlock()
	if len(addresses) == 0 {
		return g.places
	}
	if !slices.Equal(addresses, g.offered) {
		g.offered, g.kept = slices.Clone(addresses), at(g.places, addresses)
	}
	return g.kept
}

// at returns the places at some addresses. It is quickest if those are in the order of the list.
func at(places []place, addresses []string) []place {
	start, matched := 0, 0 // of a run of places that are all wanted; of the addresses
	var kept []place
	for i := range places {
		if p := &places[i]; matched < len(addresses) && p.address == addresses[matched] {
			if p.rank == p.ranks-1 {
				matched++
			}
			continue
		}
		kept, start = append(kept, places[start:i]...), i+1
	}
	switch {
	case matched < len(addresses):
		wanted := make(map[string]bool, len(addresses))
		for _, address := range addresses {
			wanted[address] = true
		}
		return slices.DeleteFunc(slices.Clone(places), func(p place) bool { return !wanted[p.address] })
	case start == 0:
		return places
	}
	return append(kept, places[start:]...)
}

// withRoom leaves out the places whose engine says that it is full, unless all are. Its result lasts as long as the lock is held.
func (g *group) withRoom(places []place) []place {
	start := 0 // of a run of places with room
	g.open = g.open[:0]
	for i := range places {
		if places[i].cache.full.Load() {
			g.open, start = append(g.open, places[start:i]...), i+1
		}
	}
	if start > 0 {
		g.open = append(g.open, places[start:]...)
	}
	if len(g.open) == 0 {
		return places
	}
	return g.open
}

func (g *group) pick(q *question, places []place) *Call {
	g.mu.Lock()
	defer g.mu.Unlock()
	if g.shunsFull {
		places = g.withRoom(places)
	}
	g.describe(q, places)
	picked := g.policy.Choose(&q.Request, g.candidates)
	return g.begin(q, places[picked], &g.candidates[picked])
}

// describe makes a candidate of each place. It does a fixed, small amount of work for each.
func (g *group) describe(q *question, places []place) {
	var near []*seat
	for _, v := range q.views {
		for call, shared := range g.live.Nearest(v.blocks) {
			call.seat.coming, near = max(call.seat.coming, shared), append(near, call.seat)
		}
	}
	g.candidates = slices.Grow(g.candidates[:0], len(places))[:len(places)]
	for i := range places {
		p, c := &places[i], &g.candidates[i]
		c.Address, c.Position, c.Requests, c.Size, c.QueuedTokens = p.seat.name, p.position, len(p.seat.calls), p.seat.total.size, p.seat.total.work
		if g.loads {
			others := int(p.cache.others.Load())
			c.Requests, c.Size, c.QueuedTokens = c.Requests+others, c.Size+others*g.usual.size, c.QueuedTokens+others*g.usual.work
		}
		q.weighCache(p, c)
	}
	for _, s := range near {
		s.coming = 0
	}
}
