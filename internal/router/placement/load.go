package placement

import "sync/atomic"

// fullShare is the use of a KV pool from which a request that waits there is taken to wait for room.
const fullShare = 0.95

// rankLoad is what an engine says of one rank.
type rankLoad struct {
	running, waiting int
	// used is the share of its KV pool that live requests hold.
	used float64
}

// reportedLoad adds to a router's own calls what only the engine can know: the
// requests of other routers and clients, and whether its pool is full.
type reportedLoad struct {
	others atomic.Int32
	full   atomic.Bool
	used   atomic.Pointer[float64] // nil unless the latest poll told it

	// own is this router's calls in each role, and peak the most since the poll began.
	own, peak [2]atomic.Int32
}

func (l *reportedLoad) setOwn(role Role, calls int) {
	i := 0
	if role == Generation {
		i = 1
	}
	l.own[i].Store(int32(calls))
	l.peak[i].Store(max(l.peak[i].Load(), int32(calls)))
}

func (l *reportedLoad) beginPoll() {
	for i := range l.peak {
		l.peak[i].Store(l.own[i].Load())
	}
}

// report takes off every call that the engine may have counted, so that none counts twice. Nil is no report.
func (l *reportedLoad) report(r *rankLoad) {
	if r == nil {
		l.others.Store(0)
		l.full.Store(false)
		l.used.Store(nil)
		return
	}
	l.others.Store(max(int32(r.running+r.waiting)-l.peak[0].Load()-l.peak[1].Load(), 0))
	l.full.Store(r.waiting > 0 && r.used >= fullShare)
	l.used.Store(&r.used)
}

// CacheUse is the share of a vLLM or SGLang worker's KV pools that its live requests hold, if that is known.
func (p *Placer) CacheUse(address string) (share float64, known bool) {
	t := p.following()[address]
	if t == nil {
		return 0, false
	}
	caches := t.caches()
	for _, c := range caches {
		used := c.used.Load()
		if used == nil {
			return 0, false
		}
		share += *used / float64(len(caches))
	}
	return share, true
}
