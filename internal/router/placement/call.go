package placement

import (
	"cmp"
	"slices"

	"baton/internal/router/policy"
)

// usualSpan is about how many calls the mean of their loads remembers.
const usualSpan = 16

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
	// Where that is known by the prompt's text, both are estimates.
	MatchedTokens int

	group *group
	place
	blocks policy.Blocks
	load
}

// begin needs the group's lock.
func (g *group) begin(q *question, p place, picked *policy.Candidate) *Call {
	c := &Call{
		Address: p.address, Rank: p.rank, Ranks: p.ranks, PromptTokens: len(q.prompt.ids), MatchedTokens: picked.CachedTokens,
		group: g, place: p, load: load{q.size, picked.MissingTokens},
	}
	if v := q.viewOf(&p); v != nil {
		if c.blocks = v.blocks; v.naming == byText {
			c.PromptTokens = q.PromptTokens
		}
	}
	if g.role == Generation {
		c.work = q.PromptTokens + q.prompt.answerTokens
	}
	g.usual = load{drawn(g.usual.size, c.size), drawn(g.usual.work, c.work)}
	g.live.Add(c.blocks, c)
	c.seat.calls, c.seat.loads = append(c.seat.calls, c), append(c.seat.loads, c.load)
	c.recount()
	return c
}

// drawn moves a running mean towards a value. It begins at the first that is not 0.
func drawn(mean, value int) int { return cmp.Or(mean, value) + (value-cmp.Or(mean, value))/usualSpan }

// recount derives the load of c's seat from its live calls, so there is no count to drift.
func (c *Call) recount() {
	var total load
	for _, l := range c.seat.loads {
		total.size, total.work = total.size+l.size, total.work+l.work
	}
	if c.seat.total = total; c.cache != nil {
		c.cache.setOwn(c.group.role, len(c.seat.calls))
	}
}

// BlockSize is the unit of MatchedTokens, or 0 if the pick did not match the prompt's tokens with the worker's cache.
func (c *Call) BlockSize() int {
	if c.PromptTokens == 0 {
		return 0
	}
	return c.blocks.Size
}

// End takes the call off its worker. Succeeded says that the worker computed the
// prompt; pass false for a call that was never sent. Only the first End counts.
func (c *Call) End(succeeded bool) {
	if !c.leave() || c.cache == nil || !c.group.caches {
		return
	}
	if succeeded && c.group.servers.Router.TrackRoutedBlocks && !c.cache.noReuse.Load() {
		c.cache.guess(c.blocks)
	}
	c.tracker.wake()
}

// leave reports whether the call was live.
func (c *Call) leave() bool {
	g, s := c.group, c.seat
	g.mu.Lock()
	defer g.mu.Unlock()
	i, last := slices.Index(s.calls, c), len(s.calls)-1
	if i < 0 {
		return false
	}
	s.calls[i], s.loads[i] = s.calls[last], s.loads[last]
	s.calls, s.loads = slices.Delete(s.calls, last, last+1), s.loads[:last]
	c.recount()
	g.live.Remove(c.blocks, c)
	g.forgetIfGone(c.Address)
	return true
}
