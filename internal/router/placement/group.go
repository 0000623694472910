package placement

import (
	"sync"

	"baton/internal/config"
	"baton/internal/router/policy"
)

// group is the workers of one role.
type group struct {
	role    Role
	servers config.Servers

	mu      sync.Mutex                    // for these, and the policy
	members []*member                     // replaced, and never edited
	calls   map[string]map[*Call]struct{} // the live ones, by address
	rule
}

// member is one address in one role.
type member struct {
	address  string
	position int
	follower *follower // nil if the role has no use for caches
}

// Call is one request's stay on one worker. It is that worker's load until End.
type Call struct {
	// Address is the worker's host:port.
	Address string
	// Rank is the data-parallel rank that was picked, of the worker's Ranks.
	Rank, Ranks int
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
	return &group{role: role, servers: servers, rule: rule, calls: map[string]map[*Call]struct{}{}}, nil
}

// requests counts the live calls at each address.
func (g *group) requests() map[string]int {
	g.mu.Lock()
	defer g.mu.Unlock()
	counts := make(map[string]int, len(g.calls))
	for address, calls := range g.calls {
		counts[address] = len(calls)
	}
	return counts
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

func (g *group) pick(q *question, members []*member) *Call {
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
		candidates[i] = m.candidate(g.calls[m.address], q.PromptTokens, hashed[i])
	}
	picked := g.policy.Choose(&q.Request, candidates)
	c := &Call{
		Address: members[picked].address, PromptTokens: len(q.prompt.ids), MatchedTokens: candidates[picked].CachedTokens,
		group: g, member: members[picked], blocks: hashed[picked], size: q.size, work: candidates[picked].MissingTokens,
	}
	if g.role == Generation {
		c.work = q.PromptTokens + q.prompt.answerTokens
	}
	if g.calls[c.Address] == nil { // it has left since the list was read
		g.calls[c.Address] = map[*Call]struct{}{}
	}
	g.calls[c.Address][c] = struct{}{}
	return c
}

// candidate derives the worker's load from its live calls, so there is no count to drift.
func (m *member) candidate(calls map[*Call]struct{}, promptTokens int, prompt policy.Blocks) policy.Candidate {
	c := policy.Candidate{Address: m.address, Position: m.position, Requests: len(calls)}
	if m.follower != nil {
		c.CachedBlocks = m.follower.cache.match(prompt.Hashes)
	}
	coming := c.CachedBlocks
	for call := range calls {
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
	if _, live := c.group.calls[c.Address][c]; !live {
		return
	}
	delete(c.group.calls[c.Address], c)
	c.group.forgetIfGone(c.Address)
	if f := c.member.follower; f != nil {
		if succeeded && c.group.servers.Router.TrackRoutedBlocks && !f.cache.noReuse.Load() {
			f.cache.edit(func(index *policy.Index) { index.Guess(c.blocks.Hashes) })
		}
		f.wake()
	}
}
