package telemetry

import (
	"cmp"
	"math"
	"strconv"
	"strings"
	"time"
)

// statusOK spares the engine, which imports this package, from depending on net/http.
const statusOK = 200

// Request makes a record of a joined entry, which may be TensorRT-LLM's. Its stages sum to its
// TTFT even if a half is missing, or on a clock that was never set right.
func (e RouterEntry) Request() Request {
	if e.Baton != nil && e.Baton.Request != nil {
		return *e.Baton.Request
	}
	path := e.path()
	r := Request{
		Start: time.UnixMicro(int64(e.Arrival * 1e6)).UTC(), Streamed: path.Streamed, Flow: flowOf(path), Status: statusOK,
		ContextWorker: strings.TrimPrefix(e.ContextServer, "http://"), GenerationWorker: strings.TrimPrefix(e.GenerationServer, "http://"),
		Stages: path.Breakdown(), TTFT: Milliseconds(path.End.Sub(path.Arrival)),
	}
	r.Total = r.TTFT
	if e.Baton != nil {
		r.Status = e.Baton.Status
	}
	if last := path.Generation; last != nil && last.Timeline != nil {
		r.Total = max(r.TTFT, Milliseconds(last.Timeline.LastToken.Sub(path.Arrival)))
		r.KVBytes, r.Recomputed = e.Generation.Metrics.Timing.KVBytes, last.Recomputed
	}
	if first := cmp.Or(e.Context, e.Generation); first != nil {
		r.ID = strconv.FormatInt(cmp.Or(first.ContextID, first.RequestID), 10)
		if details := first.Baton; details != nil {
			r.ID, r.PromptTokens, r.CachedTokens = cmp.Or(details.ID, r.ID), details.PromptTokens, details.CachedTokens
		}
	}
	if last := cmp.Or(e.Generation, e.Context); last != nil && last.Baton != nil {
		r.CompletionTokens = last.Baton.OutputTokens
	}
	if e.Generation != nil && e.Generation.Metrics.Speculation != nil {
		r.DraftTokens, r.AcceptedTokens = e.Generation.Metrics.Speculation.Drafted, e.Generation.Metrics.Speculation.Accepted
	}
	return r
}

func flowOf(p Path) Flow {
	switch {
	case p.Context == nil && p.Generation == nil:
		return ""
	case p.Context == nil:
		return FlowAggregated
	case p.Generation == nil:
		return FlowContextOnly
	case p.Context.Timeline != nil && p.Generation.Timeline != nil && p.Generation.Timeline.ServerArrival.Before(p.Context.Timeline.FirstToken):
		return FlowGenerationFirst
	}
	return FlowContextFirst
}

// entryOrigin is where an entry's arrival is put. Any time but the zero one would do.
var entryOrigin = time.Unix(0, 0)

func (e RouterEntry) path() Path {
	ttft := max(e.FirstToken-e.Arrival, 0)
	p := Path{Arrival: entryOrigin, End: entryOrigin.Add(duration(ttft)), Streamed: true}
	if e.Context != nil || e.ContextServer != "" {
		p.Context = &Visit{Sent: p.Arrival}
	}
	if e.Generation != nil || e.GenerationServer != "" {
		p.Generation = &Visit{Sent: p.Arrival}
	}
	if e.Context != nil {
		t := e.Context.Metrics.Timing
		origin := e.Arrival
		if !t.within(e.Arrival, e.FirstToken) {
			origin = t.Begun()
		}
		p.Context.tell(e.Context, origin)
	}
	if half := e.Generation; half != nil {
		t := half.Metrics.Timing
		origin := e.Arrival
		if !t.within(e.Arrival, e.FirstToken) {
			origin = max(t.FirstToken, t.ServerFirstToken) - ttft
		}
		p.Generation.tell(half, origin)
		p.Generation.Recomputed = half.Baton != nil && p.Context != nil && t.TransferEnd == 0
		p.Streamed = p.Generation.Timeline.LastToken.After(p.End) || t.LastToken <= t.FirstToken
		if p.Context != nil {
			p.Context.Answered = p.Generation.Sent
		}
	}
	if calls := e.Baton; calls != nil {
		p.Context.called(e.Arrival, calls.ContextSent, calls.ContextAnswered)
		p.Generation.called(e.Arrival, calls.GenerationSent, calls.GenerationAnswered)
	}
	return p
}

func (v *Visit) called(origin, sent, answered float64) {
	if v != nil && sent != 0 {
		v.Sent, v.Answered = entryTime(origin, sent), entryTime(origin, answered)
	}
}

// Begun is the first time that t has.
func (t Timing) Begun() float64 { return cmp.Or(t.ServerArrival, t.Arrival) }

// within reports whether t is on the clock of a router that saw the request at these times.
func (t Timing) within(arrival, firstToken float64) bool {
	const handshakeError = 0.01
	return t.Begun() >= arrival-handshakeError && t.FirstToken <= firstToken+handshakeError
}

// tell gives v a worker's times. Until the router's own are known, the call counts as sent when it arrived.
func (v *Visit) tell(half *WorkerEntry, origin float64) {
	t, details := half.Metrics.Timing, cmp.Or(half.Baton, &EntryDetails{})
	at := func(seconds float64) time.Time { return entryTime(origin, seconds) }
	v.Sent = at(t.Begun())
	v.Timeline = &Timeline{
		ServerArrival: v.Sent, Arrival: at(t.Arrival), Claimed: at(details.Claimed),
		TransferStart: at(cmp.Or(t.TransferStart, details.TransferStart)), TransferEnd: at(t.TransferEnd),
		FirstScheduled: at(t.FirstScheduled), FirstToken: at(t.FirstToken), LastToken: at(t.LastToken), Answered: at(details.Answered),
	}
}

// entryTime puts origin, on the clock that seconds are on, at entryOrigin.
func entryTime(origin, seconds float64) time.Time {
	if seconds == 0 {
		return time.Time{}
	}
	return entryOrigin.Add(duration(seconds - origin))
}

// duration saturates, since the seconds come from a file.
func duration(seconds float64) time.Duration {
	const limit = 1e9
	return time.Duration(math.Round(min(max(seconds, -limit), limit) * 1e9))
}
