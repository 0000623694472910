package placement

import (
	"context"
	"slices"
	"sync"
)

// SetWorkers replaces the addresses of both roles. A worker that leaves keeps its live
// calls until they end, and one that changes its role keeps the picture of its cache.
func (p *Placer) SetWorkers(contextWorkers, generationWorkers []string) {
	p.mu.Lock()
	defer p.mu.Unlock()
	earlier := p.followers
	p.followers = map[string]*follower{}
	for i, g := range []*group{p.context, p.generation} {
		g.setMembers([][]string{contextWorkers, generationWorkers}[i], func(address string) *follower {
			if p.followers[address] == nil {
				p.followers[address] = earlier[address]
			}
			if p.followers[address] == nil {
				p.followers[address] = newFollower(peer{address, p.options.RoundTrip}, configuredBlockSize(g.servers), p.metrics, p.options.Log)
			}
			return p.followers[address]
		})
	}
	for address := range earlier {
		if p.followers[address] == nil {
			p.metrics.forget(address)
		}
	}
	signal(p.changed)
}

// signal leaves a wake-up in a channel with room for one.
func signal(wake chan<- struct{}) {
	select {
	case wake <- struct{}{}:
	default:
	}
}

func (p *Placer) following() map[string]*follower {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.followers // which is replaced, and never edited
}

// Run follows the workers' caches and tokenizers until ctx ends. Call it after Prepare.
func (p *Placer) Run(ctx context.Context) {
	var all sync.WaitGroup
	defer all.Wait()
	all.Go(func() { p.followLanguage(ctx) })
	running := map[*follower]context.CancelFunc{}
	for {
		wanted := p.following()
		for f, stop := range running {
			if wanted[f.address] != f {
				stop()
				delete(running, f)
			}
		}
		for _, f := range wanted {
			if running[f] == nil {
				var listed context.Context
				listed, running[f] = context.WithCancel(ctx)
				all.Go(func() { f.run(listed) })
			}
		}
		select {
		case <-ctx.Done():
			return
		case <-p.changed:
		}
	}
}

func (g *group) setMembers(addresses []string, follow func(address string) *follower) {
	g.mu.Lock()
	defer g.mu.Unlock()
	g.members = nil
	for i, address := range addresses {
		m := &member{address: address, position: i}
		if g.caches {
			m.follower = follow(address)
		}
		if g.calls[address] == nil {
			g.calls[address] = map[*Call]struct{}{}
		}
		g.members = append(g.members, m)
	}
	for address := range g.calls {
		g.forgetIfGone(address)
	}
}

// forgetIfGone drops all that is known of a worker once it has left, and its last call has ended.
func (g *group) forgetIfGone(address string) {
	if len(g.calls[address]) > 0 || slices.ContainsFunc(g.members, func(m *member) bool { return m.address == address }) {
		return
	}
	delete(g.calls, address)
	if remembering, ok := g.policy.(interface{ Forget(address string) }); ok {
		remembering.Forget(address)
	}
}

func (g *group) list() []*member {
	g.mu.Lock()
	defer g.mu.Unlock()
	return g.members
}
