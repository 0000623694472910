package router

import (
	"cmp"
	"net/http"
	"time"

	"baton/internal/api"
	"baton/internal/router/dialect"
	"baton/internal/router/placement"
	"baton/internal/telemetry"
)

// journey is what a flow notes on its way, and makes its record from.
type journey struct {
	way telemetry.Flow
	// context and generation are the latest attempts, or nil.
	context, generation *leg
	// firstTried is when the attempts that have failed since the last success began, or zero.
	firstTried time.Time
	retries    int
	// contextID is the ctx_request_id that joins the workers' entries, or 0.
	contextID  int64
	firstToken time.Time
	recorded   bool
}

// note makes l its role's latest attempt.
func (j *journey) note(l *leg) {
	l.visit = telemetry.Visit{FirstTried: j.firstTried, Sent: time.Now()}
	if l.worker.group.role == placement.Context {
		j.context = l
	} else {
		j.generation = l
	}
}

// answered notes that l's worker has sent a whole answer, or a first chunk. The worker's times are
// laid out from the start of the call, so they need no clock but the router's.
func (l *leg) answered(header http.Header) {
	l.visit.Answered = time.Now()
	l.visit.Recomputed = header.Get(api.HandOverHeader) == api.HandOverRecomputed
	l.header = header
	l.placeTimeline(l.visit.Sent)
}

func (l *leg) placeTimeline(serverArrival time.Time) {
	// A worker that tells no times, or garbled ones, is recorded as one undivided call.
	if timeline, err := telemetry.ParseTimeline(l.header.Get(telemetry.TimelineHeader), serverArrival); err == nil {
		l.visit.Timeline = &timeline
	}
}

// placeTimelineLast ends the worker's times where the call ends. So the way to a context worker
// counts as the router's, and not as part of the generation worker's preprocessing.
func (l *leg) placeTimelineLast() {
	if t := l.visit.Timeline; t != nil && !t.LastToken.IsZero() {
		l.placeTimeline(l.visit.Sent.Add(max(l.visit.Answered.Sub(t.LastToken), 0)))
	}
}

// told is the usage that l's worker gave. Its cached tokens are those of the worker's own cache.
func (l *leg) told() dialect.Usage {
	usage := l.usage
	if t := l.visit.Timeline; t != nil {
		usage.Prompt, usage.Cached, usage.HasCached = t.PromptTokens, t.CachedTokens, true
	}
	return usage
}

func (l *leg) visited() *telemetry.Visit {
	if l == nil {
		return nil
	}
	return &l.visit
}

func (f *flow) path() telemetry.Path {
	return telemetry.Path{
		Arrival: f.exchange.arrival, End: cmp.Or(f.firstToken, time.Now()), Streamed: f.request.Streaming.Enabled,
		Context: f.context.visited(), Generation: f.generation.visited(),
	}
}

// finish records the flow, once. It comes before the reply's last bytes, so a client
// that has its answer will find its record.
func (f *flow) finish(status int) {
	if f.recorded || f.exchange.trial {
		return
	}
	f.recorded = true
	path := f.path()
	record := f.describe(f.exchange.record(path, status))
	f.router.records.Add(record)
	f.router.joiner.add(f, f.expectation(path, status))
	f.exchange.countTokens(record)
	for _, interval := range path.Intervals() {
		f.exchange.span.Part(string(interval.Stage), interval.Start, interval.End)
	}
	if !f.firstToken.IsZero() {
		f.router.metrics.countAnswer(record)
		f.countPredictions()
	}
	f.noteTiming(record)
}

func (f *flow) describe(record telemetry.Request) telemetry.Request {
	record.PromptIndex, record.Flow, record.Retries = f.index, f.way, f.retries
	if l := f.context; l != nil {
		record.ContextWorker = l.worker.address
	}
	if l := f.generation; l != nil {
		record.GenerationWorker, record.Recomputed = l.worker.address, l.visit.Recomputed
		if l.visit.Timeline != nil {
			record.KVBytes = l.visit.Timeline.KVBytes
		}
	}
	if first, last := cmp.Or(f.context, f.generation), cmp.Or(f.generation, f.context); first != nil {
		record.PromptTokens, record.CachedTokens, record.CompletionTokens = first.told().Prompt, first.told().Cached, last.usage.Completion
	}
	return record
}

func (f *flow) countPredictions() {
	for _, l := range []*leg{f.context, f.generation} {
		if l == nil || l.call.BlockSize() == 0 {
			continue
		}
		// After a hand-over, the usage repeats the context worker's count.
		isOwn := l.visit.Timeline != nil || l == cmp.Or(f.context, f.generation)
		if actual := l.told(); actual.HasCached && isOwn {
			f.router.metrics.countPrediction(l.call.MatchedTokens, actual.Cached, l.call.BlockSize())
		}
	}
}

// joinOn says which ctx_request_id the workers know the flow by from now on.
func (f *flow) joinOn(contextID int64) {
	if !f.exchange.trial {
		f.contextID = contextID
		f.router.joiner.expect(f, contextID)
	}
}

func (f *flow) expectation(path telemetry.Path, status int) *expectation {
	e := &expectation{arrival: path.Arrival, firstToken: path.End, failed: status != http.StatusOK}
	for i, l := range []*leg{f.context, f.generation} {
		if l != nil {
			e.sides[i] = side{key: halfKey{l.worker.address, f.contextID, ""}, sent: l.visit.Sent, answered: l.visit.Answered}
			if f.contextID == 0 {
				e.sides[i].key.responseID = f.entry.ID
			}
		}
	}
	return e
}
