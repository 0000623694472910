// Package perfjoin makes the entries of the router's /perf_metrics from those of the workers.
// Fetching these is left to the router.
package perfjoin

import (
	"cmp"
	"encoding/json/jsontext"
	"net/http"
	"slices"
	"sync"
	"time"

	"baton/internal/telemetry"
)

// PartnerWait is how long the part of an entry that is there waits for the rest, once its request has ended.
const PartnerWait = 3 * time.Second

// Entry is a telemetry.RouterEntry whose halves are still as the workers wrote them.
type Entry struct {
	ContextServer    string         `json:"ctx_server"`
	GenerationServer string         `json:"gen_server"`
	Arrival          float64        `json:"disagg_server_arrival_time"`
	FirstToken       float64        `json:"disagg_server_first_token_time"`
	Context          jsontext.Value `json:"ctx_perf_metrics"`
	Generation       jsontext.Value `json:"gen_perf_metrics"`
	// Baton is nil for a request that came through another router.
	Baton *telemetry.RouterDetails `json:"baton,omitzero"`
}

// Discarded marks an attempt whose halves are to be dropped.
const Discarded = -1

// Expectation is a flow that has ended, and whose workers should have entries for it.
type Expectation struct {
	Arrival, FirstToken time.Time
	Sides               [2]Side // context, generation
	Status              int
	// Record is set if the workers make no entries, so that none is waited for.
	Record      *telemetry.Request
	firstSought time.Time // zero until a join has looked for its halves
}

// Side is one call of a flow. Its Address is empty if there was no such call.
type Side struct {
	Key            Key
	Sent, Answered time.Time
	found          *Half
}

// Joiner pairs workers' entries with each other, and with the router's own times. It does no I/O.
// A nil Joiner, which is that of a router without per-request metrics, forgets what it is told.
type Joiner struct {
	capacity int
	ended    *telemetry.Ring[*Expectation]

	mu   sync.Mutex
	live map[any]int64 // the ctx_request_id of each flow in progress

	// These belong to whoever calls Join, one at a time.
	waiting []*Expectation
	spare   []*Half
}

// New returns a Joiner that keeps about capacity entries.
func New(capacity int) *Joiner {
	return &Joiner{capacity: capacity, ended: telemetry.NewRing[*Expectation](capacity), live: map[any]int64{}}
}

// Expect keeps a context worker's half for as long as flow goes on generating.
func (j *Joiner) Expect(flow any, contextID int64) {
	if j != nil {
		j.mu.Lock()
		defer j.mu.Unlock()
		j.live[flow] = contextID
	}
}

// Add notes the end of flow, which is any value that names it.
func (j *Joiner) Add(flow any, e *Expectation) {
	if j != nil {
		j.mu.Lock()
		defer j.mu.Unlock()
		delete(j.live, flow)
		if e.Sides != [2]Side{} {
			j.ended.Add(e)
		}
	}
}

// Join takes new halves, and returns the entries that are whole or have waited for patience.
func (j *Joiner) Join(halves []*Half, now time.Time, patience time.Duration) (entries []Entry) {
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
	byKey := map[Key][]*Half{}
	for _, h := range j.spare {
		byKey[h.key] = append(byKey[h.key], h)
	}
	j.waiting = slices.DeleteFunc(j.waiting, func(e *Expectation) bool {
		e.firstSought = cmp.Or(e.firstSought, now)
		due := e.Record != nil || e.claim(byKey) || now.Sub(e.firstSought) >= patience
		// Workers make no entry for a request that they refused, and so neither does the router.
		if due && e.Status != Discarded && (e.Status == http.StatusOK || e.Record != nil || e.Sides[0].found != nil || e.Sides[1].found != nil) {
			entries = append(entries, e.entry())
		}
		return due
	})
	entries = append(entries, j.unclaimed(func(h *Half) bool { return !live[h.key.ContextID] && now.Sub(h.fetched) >= patience })...)
	j.spare = slices.DeleteFunc(j.spare, func(h *Half) bool { return h.taken })
	j.waiting, j.spare = latest(j.waiting, j.capacity), latest(j.spare, 2*j.capacity)
	// If the reader has room for only some, it keeps the last.
	slices.SortStableFunc(entries, func(a, b Entry) int { return cmp.Compare(a.Arrival, b.Arrival) })
	return entries
}

func latest[T any](values []T, limit int) []T {
	return slices.Delete(values, 0, max(len(values)-limit, 0))
}

// claim takes the halves that e lacks, and reports whether it has them all.
func (e *Expectation) claim(byKey map[Key][]*Half) (whole bool) {
	whole = true
	for i := range e.Sides {
		s := &e.Sides[i]
		if s.Key.Address == "" || s.found != nil {
			continue
		}
		if candidates := byKey[s.Key]; len(candidates) > 0 {
			s.found, byKey[s.Key] = candidates[0], candidates[1:]
			s.found.taken = true
		} else {
			whole = false
		}
	}
	return whole
}

func (e *Expectation) entry() Entry {
	var raw [2]jsontext.Value
	for i, s := range e.Sides {
		if s.found != nil {
			raw[i] = s.found.fittedTo(s)
		}
	}
	return Entry{
		ContextServer: e.Sides[0].Key.Address, GenerationServer: e.Sides[1].Key.Address, Context: raw[0], Generation: raw[1],
		Arrival: telemetry.SteadySeconds(e.Arrival), FirstToken: telemetry.SteadySeconds(e.FirstToken),
		Baton: &telemetry.RouterDetails{
			Status: e.Status, Request: e.Record,
			ContextSent: steady(e.Sides[0].Sent), ContextAnswered: steady(e.Sides[0].Answered),
			GenerationSent: steady(e.Sides[1].Sent), GenerationAnswered: steady(e.Sides[1].Answered),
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
func (j *Joiner) unclaimed(due func(*Half) bool) (entries []Entry) {
	type role struct {
		contextID int64
		isContext bool
	}
	byRole := map[role]*Half{}
	for _, h := range j.spare {
		if !h.taken && h.key.ContextID != 0 {
			byRole[role{h.key.ContextID, h.isContext}] = h
		}
	}
	for _, h := range j.spare {
		if h.taken || !due(h) {
			continue
		}
		entry := Entry{Arrival: h.timing.Begun()}
		entry.adopt(h)
		if partner := byRole[role{h.key.ContextID, !h.isContext}]; partner != nil && !partner.taken {
			entry.adopt(partner)
		}
		entries = append(entries, entry)
	}
	return entries
}

func (e *Entry) adopt(h *Half) {
	h.taken = true
	e.Arrival, e.FirstToken = min(e.Arrival, h.timing.Begun()), max(e.FirstToken, h.timing.FirstToken, h.timing.ServerFirstToken)
	if h.isContext {
		e.ContextServer, e.Context = h.key.Address, h.raw
	} else {
		e.GenerationServer, e.Generation = h.key.Address, h.raw
	}
}
