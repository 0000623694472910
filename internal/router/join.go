package router

import (
	"cmp"
	"encoding/json/jsontext"
	"net/http"
	"slices"
	"sync"
	"time"

	"baton/internal/telemetry"
)

// partnerWait is how long the part of an entry that is there waits for the rest, once its request has ended.
const partnerWait = 3 * time.Second

// joined is a telemetry.RouterEntry whose halves are still as the workers wrote them.
type joined struct {
	ContextServer    string         `json:"ctx_server"`
	GenerationServer string         `json:"gen_server"`
	Arrival          float64        `json:"disagg_server_arrival_time"`
	FirstToken       float64        `json:"disagg_server_first_token_time"`
	Context          jsontext.Value `json:"ctx_perf_metrics"`
	Generation       jsontext.Value `json:"gen_perf_metrics"`
	// Baton is nil for a request that came through another router.
	Baton *telemetry.RouterDetails `json:"baton,omitzero"`
}

// statusDiscarded marks an attempt whose halves are to be dropped.
const statusDiscarded = -1

// expectation is a flow that has ended, and whose workers should have entries for it.
type expectation struct {
	arrival, firstToken time.Time
	sides               [2]side // context, generation
	status              int
	firstSought         time.Time // zero until a join has looked for its halves
}

// side is one call of a flow. Its address is empty if there was no such call.
type side struct {
	key            halfKey
	sent, answered time.Time
	found          *half
}

// joiner pairs workers' entries with each other, and with the router's own times. It does no I/O.
// A nil joiner, which is that of a router without per-request metrics, forgets what it is told.
type joiner struct {
	capacity int
	ended    *telemetry.Ring[*expectation]

	mu   sync.Mutex
	live map[*flow]int64 // the ctx_request_id of each flow in progress

	// These belong to whoever calls join, one at a time.
	waiting []*expectation
	spare   []*half
}

func newJoiner(capacity int) *joiner {
	return &joiner{capacity: capacity, ended: telemetry.NewRing[*expectation](capacity), live: map[*flow]int64{}}
}

// expect keeps a context worker's half for as long as f goes on generating.
func (j *joiner) expect(f *flow, contextID int64) {
	if j != nil {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.live[f] = contextID
	}
}

// add notes the end of f.
func (j *joiner) add(f *flow, e *expectation) {
	if j != nil {
		j.mu.Lock()
		defer j.mu.Unlock()
		delete(j.live, f)
		if e.sides != [2]side{} {
			j.ended.Add(e)
		}
	}
}

// join takes new halves, and returns the entries that are whole or have waited for patience.
func (j *joiner) join(halves []*half, now time.Time, patience time.Duration) (entries []joined) {
	live := map[int64]bool{}
	j.mu.Lock()
	j.waiting = append(j.waiting, j.ended.Drain()...)
	for _, contextID := range j.live {
		live[contextID] = true
	}
	j.mu.Unlock()

	for _, h := range halves {
		h.fetched = now
	}
	j.spare = append(j.spare, halves...)
	byKey := map[halfKey][]*half{}
	for _, h := range j.spare {
		byKey[h.key] = append(byKey[h.key], h)
	}
	j.waiting = slices.DeleteFunc(j.waiting, func(e *expectation) bool {
		e.firstSought = cmp.Or(e.firstSought, now)
		due := e.claim(byKey) || now.Sub(e.firstSought) >= patience
		// Workers make no entry for a request that they refused, and so neither does the router.
		if due && e.status != statusDiscarded && (e.status == http.StatusOK || e.sides[0].found != nil || e.sides[1].found != nil) {
			entries = append(entries, e.entry())
		}
		return due
	})
	entries = append(entries, j.unclaimed(func(h *half) bool { return !live[h.key.contextID] && now.Sub(h.fetched) >= patience })...)
	j.spare = slices.DeleteFunc(j.spare, func(h *half) bool { return h.taken })
	j.waiting, j.spare = latest(j.waiting, j.capacity), latest(j.spare, 2*j.capacity)
	// If the reader has room for only some, it keeps the last.
	slices.SortStableFunc(entries, func(a, b joined) int { return cmp.Compare(a.Arrival, b.Arrival) })
	return entries
}

func latest[T any](values []T, limit int) []T {
	return slices.Delete(values, 0, max(len(values)-limit, 0))
}

// claim takes the halves that e lacks, and reports whether it has them all.
func (e *expectation) claim(byKey map[halfKey][]*half) (whole bool) {
	whole = true
	for i := range e.sides {
		s := &e.sides[i]
		if s.key.address == "" || s.found != nil {
			continue
		}
		if candidates := byKey[s.key]; len(candidates) > 0 {
			s.found, byKey[s.key] = candidates[0], candidates[1:]
			s.found.taken = true
		} else {
			whole = false
		}
	}
	return whole
}

func (e *expectation) entry() joined {
	var raw [2]jsontext.Value
	for i, s := range e.sides {
		if s.found != nil {
			raw[i] = s.found.fittedTo(s)
		}
	}
	return joined{
		ContextServer: e.sides[0].key.address, GenerationServer: e.sides[1].key.address, Context: raw[0], Generation: raw[1],
		Arrival: telemetry.SteadySeconds(e.arrival), FirstToken: telemetry.SteadySeconds(e.firstToken),
		Baton: &telemetry.RouterDetails{
			Status:      e.status,
			ContextSent: steady(e.sides[0].sent), ContextAnswered: steady(e.sides[0].answered),
			GenerationSent: steady(e.sides[1].sent), GenerationAnswered: steady(e.sides[1].answered),
		},
	}
}

// steady is 0 for a time that was not reached.
func steady(t time.Time) float64 {
	if t.IsZero() {
		return 0
	}
	return telemetry.SteadySeconds(t)
}

// unclaimed gives out the due halves of requests that came through another router, or through none.
// The workers' times stand in for the router's.
func (j *joiner) unclaimed(due func(*half) bool) (entries []joined) {
	type role struct {
		contextID int64
		isContext bool
	}
	byRole := map[role]*half{}
	for _, h := range j.spare {
		if !h.taken && h.key.contextID != 0 {
			byRole[role{h.key.contextID, h.isContext}] = h
		}
	}
	for _, h := range j.spare {
		if h.taken || !due(h) {
			continue
		}
		entry := joined{Arrival: h.timing.Begun()}
		entry.adopt(h)
		if partner := byRole[role{h.key.contextID, !h.isContext}]; partner != nil && !partner.taken {
			entry.adopt(partner)
		}
		entries = append(entries, entry)
	}
	return entries
}

func (e *joined) adopt(h *half) {
	h.taken = true
	e.Arrival, e.FirstToken = min(e.Arrival, h.timing.Begun()), max(e.FirstToken, h.timing.FirstToken, h.timing.ServerFirstToken)
	if h.isContext {
		e.ContextServer, e.Context = h.key.address, h.raw
	} else {
		e.GenerationServer, e.Generation = h.key.address, h.raw
	}
}
