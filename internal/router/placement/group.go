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
	members []*member

	mu sync.Mutex // for the policy, and each member's calls
	rule
}

// member is one address in one role.
type member struct {
	address  string
	position int
	follower *follower // nil if the role has no use for caches
	calls    map[*Call]struct{}
}

// Call is one request's stay on one worker. It is that worker's load until End.
type Call struct {
	// Address is the worker's host:port.
	Address string
	// PromptTokens is the prompt's length, or 0 if it was not tokenized. It is
	// known for every generation pick under conditional disaggregation, unless
	// the prompt is huge or one that a Baton worker would refuse.
	PromptTokens int
	// MatchedTokens is how much of the prompt this worker is believed to have cached.
	MatchedTokens int

	group      *group
	member     *member
	blocks     policy.Blocks
	size, work int
}

func (p *Placer) newGroup(role Role, servers config.Servers) (*group, error) {
	rule, err := newRule(role, servers, p.options.Config)
	if err != nil {
		return nil, err
	}
	if _, first := rule.policy.(*policy.CacheShare); first {
		p.options.Log.Info("kv_cache_aware scores by the share of the prompt that is cached; setting load_weight or load_cap makes it score by blocks", "role", role)
	}
	g := &group{role: role, servers: servers, rule: rule}
	for i, address := range servers.URLs {
		m := &member{address: address, position: i, calls: map[*Call]struct{}{}}
		if rule.caches {
			m.follower = p.follow(address, configuredBlockSize(servers))
		}
		p.metrics.watchRequests(role, address, func() int { return g.requests(m) })
		g.members = append(g.members, m)
	}
	return g, nil
}

func (g *group) requests(m *member) int {
	g.mu.Lock()
	defer g.mu.Unlock()
	return len(m.calls)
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

func (g *group) pick(q *question, avoid []string) *Call {
	members := slices.DeleteFunc(slices.Clone(g.members), func(m *member) bool { return slices.Contains(avoid, m.address) })
	if len(members) == 0 {
		members = g.members
	}
	hashed := make([]policy.Blocks, len(members))
	for i, m := range members {
		if m.follower != nil {
			hashed[i] = q.prompt.blocks(m.follower.cache.blockSize())
		}
	}
	q.Blocks = hashed[0]

	g.mu.Lock()
	defer g.mu.Unlock()
	candidates := make([]policy.Candidate, len(members))
	for i, m := range members {
		candidates[i] = m.candidate(q.PromptTokens, hashed[i])
	}
	picked := g.policy.Choose(&q.Request, candidates)
	c := &Call{
		Address: members[picked].address, PromptTokens: len(q.prompt.ids), MatchedTokens: candidates[picked].CachedTokens,
		group: g, member: members[picked], blocks: hashed[picked], size: q.size, work: candidates[picked].MissingTokens,
	}
	if g.role == Generation {
		c.work = q.PromptTokens + q.prompt.answerTokens
	}
	c.member.calls[c] = struct{}{}
	return c
}

// candidate derives the worker's load from its live calls, so there is no count to drift.
func (m *member) candidate(promptTokens int, prompt policy.Blocks) policy.Candidate {
	c := policy.Candidate{Address: m.address, Position: m.position, Requests: len(m.calls)}
	if m.follower != nil {
		c.CachedBlocks = m.follower.cache.match(prompt.Hashes)
	}
	coming := c.CachedBlocks
	for call := range m.calls {
		c.Size += call.size
		c.QueuedTokens += call.work
		coming = max(coming, prompt.Shared(call.blocks))
	}
	c.CachedTokens, c.MissingTokens = c.CachedBlocks*prompt.Size, promptTokens-coming*prompt.Size
	return c
}

// BlockSize is the unit of MatchedTokens, or 0 if the pick did not look at the worker's cache.
func (c *Call) BlockSize() int {
	if c.PromptTokens == 0 {
		return 0
	}
	return c.blocks.Size
}

// End takes the call off its worker. Succeeded says that the worker computed the
// prompt; pass false for a call that was never sent. Only the first End counts.
func (c *Call) End(succeeded bool) {
	c.group.mu.Lock()
	defer c.group.mu.Unlock()
	if _, live := c.member.calls[c]; !live {
		return
	}
	delete(c.member.calls, c)
	if f := c.member.follower; f != nil {
		if succeeded && c.group.servers.Router.TrackRoutedBlocks && !f.cache.noReuse.Load() {
			f.cache.edit(func(index *policy.Index) { index.Guess(c.blocks.Hashes) })
		}
		f.wake()
	}
}
