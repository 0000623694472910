package placement

import (
	"cmp"
	"context"
	"slices"
	"time"

	"baton/internal/config"
	"baton/internal/router/kvevents"
)

// maxRanks is the most that the config allows.
const maxRanks = 1024

// layout is how a vLLM or SGLang worker was started. A 0 is something that it does not tell.
type layout struct {
	blockSize int
	capacity  int     // of each rank's cache, in tokens
	ranks     []ports // one at least
}

// ports are those of one rank's KV events.
type ports struct{ events, replay int }

// describe lets the file's word stand even if the worker gives none.
func (e *engine) describe(ctx context.Context) (changed bool, err error) {
	l, err := e.surveyor.layout(ctx)
	if err != nil && !e.described.IsZero() {
		return false, err
	}
	l, first := e.configured(l), e.described.IsZero()
	e.described = time.Now()
	if !first && l.blockSize == e.layout.blockSize && l.capacity == e.layout.capacity && slices.Equal(l.ranks, e.layout.ranks) {
		return false, nil
	}
	e.replaceCaches(l)
	e.placer.reseat()
	e.explain(err == nil)
	return true, err
}

// configured lays the file's ranks and ports over the worker's.
func (e *engine) configured(told layout) layout {
	s := e.servers
	l := layout{cmp.Or(told.blockSize, configuredBlockSize(*s)), told.capacity, make([]ports, min(cmp.Or(s.DataParallelSize, len(told.ranks), 1), maxRanks))}
	copy(l.ranks, told.ranks)
	for rank, set := range consecutive(ports{s.PortOf(s.KVEventsPorts, e.address), s.PortOf(s.KVReplayPorts, e.address)}, len(l.ranks)) {
		l.ranks[rank] = ports{cmp.Or(set.events, l.ranks[rank].events), cmp.Or(set.replay, l.ranks[rank].replay)}
	}
	return l
}

// consecutive gives each rank the first rank's ports plus its number, as both engines do.
func consecutive(first ports, ranks int) []ports {
	all := make([]ports, min(max(ranks, 1), maxRanks))
	for rank := range all {
		if first.events != 0 {
			all[rank].events = first.events + rank
		}
		if first.replay != 0 {
			all[rank].replay = first.replay + rank
		}
	}
	return all
}

func (e *engine) canMatchTokens() bool {
	return e.want.caches && e.index != config.IndexApproximate && e.placer.language.Load() != nil
}

func (e *engine) replaceCaches(l layout) {
	e.mu.Lock()
	defer e.mu.Unlock()
	earlier := e.ranks
	e.layout, e.ranks, e.feeds = l, make([]*cache, len(l.ranks)), make([]*feed, len(l.ranks))
	for rank, at := range l.ranks {
		ledger, unfed := kvevents.NewLedger(l.blockSize), byText
		if e.index == config.IndexExact {
			unfed = byRunningHash.of(ledger.Stride())
		}
		c := newCache(&e.placer.atlas, unfed, cmp.Or(l.capacity, usualCapacity))
		if e.ranks[rank] = c; at.events != 0 && e.canMatchTokens() {
			ledger.Locate = c.locate
			e.feeds[rank] = &feed{cache: c, ledger: ledger, adapters: &e.placer.adapters, counters: e.counters, log: e.log.With("rank", rank), unfed: unfed}
			c.rename(e.feeds[rank].naming())
		}
	}
	if e.retired {
		earlier = e.ranks
	}
	for _, c := range earlier {
		c.retire()
	}
}

// explain says why routing is not exact, where someone seems to want it so.
func (e *engine) explain(answered bool) {
	switch hasEvents := e.layout.ranks[0].events != 0; {
	case !e.want.caches || e.index == config.IndexApproximate:
	case hasEvents && !e.canMatchTokens():
		e.log.Warn("a worker publishes KV events, but without a tokenizer routing goes by the text that was sent there: set router.tokenizer_dir")
	case !hasEvents && answered && e.index == config.IndexExact:
		e.log.Warn("a worker announces no KV events, so routing goes by the tokens that were sent there: start it with --kv-events-config, and set kv_events_ports if it is an older release")
	}
}
