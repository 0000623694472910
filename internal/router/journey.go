package router

import (
	"cmp"
	"net/http"
	"time"

	"baton/internal/api"
	"baton/internal/router/dialect"
	"baton/internal/router/perfjoin"
	"baton/internal/router/placement"
	"baton/internal/telemetry"
)

// journey is what a flow notes on its way, and makes its record from.
type journey struct {
	way telemetry.Flow
	// context and generation are the latest attempts before the first token, or nil.
	// The successor is the latest after it.
	context, generation, successor *leg
	// firstTried is when the attempts that have failed since the last success began, or zero.
	firstTried time.Time
	// interrupted is the first failure since the client last got anything, or zero.
	interrupted      time.Time
	retries, resumes int
	// contextID is the ctx_request_id that joins the workers' entries, or 0.
	contextID  int64
	firstToken time.Time
	recorded   bool
}

// note makes l its role's latest attempt.
func (f *flow) note(l *leg) {
	l.visit = telemetry.Visit{FirstTried: f.firstTried, Sent: time.Now()}
	switch {
	case f.course.Begun():
		f.successor = l
	case l.role == placement.Context:
		f.context = l
	default:
		f.generation = l
	}
}

// answered notes that l's worker has sent a whole answer, or a first chunk. The worker's times are
// laid out in the middle of the call, so they need no clock but the router's. What is left at
// either end is the network's, and only the sum of the two is known.
func (l *leg) answered(header http.Header) {
	v := &l.visit
	v.Answered, v.Recomputed, l.header = time.Now(), header.Get(api.HandOverHeader) == api.HandOverRecomputed, header
	told := header.Get(telemetry.TimelineHeader)
	if told == "" {
		return
	}
	timeline, err := telemetry.ParseTimeline(told, v.Sent)
	if err == nil {
		timeline, err = telemetry.ParseTimeline(told, v.Sent.Add(max(v.Answered.Sub(timeline.Last()), 0)/2))
	}
	if err == nil { // a worker that tells garbled times, like one that tells none, is recorded as one undivided call
		v.Timeline = &timeline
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
	if f.recorded {
		return
	}
	if f.recorded = true; f.entry.Trial {
		f.discardEntries() // which other engines' workers make even of a trial
		return
	}
	path := f.path()
	record := f.describe(f.exchange.record(path, status))
	f.router.records.Add(record)
	f.expectEntry(path, record)
	f.exchange.countTokens(record)
	f.exchange.span.Stages(path)
	if !f.firstToken.IsZero() {
		f.router.metrics.countAnswer(record)
		f.countPredictions()
	}
	f.noteTiming(record)
}

// expectEntry has /perf_metrics, if that is on, make an entry for the flow.
func (f *flow) expectEntry(path telemetry.Path, record telemetry.Request) {
	if f.router.joiner == nil {
		return
	}
	e := f.expectation(path, record.Status)
	if record.Engine != "" {
		e.Record = new(record)
	}
	f.router.joiner.Add(f, e)
}

func (f *flow) describe(record telemetry.Request) telemetry.Request {
	record.Engine = f.router.outsideEngine()
	record.PromptIndex, record.Flow, record.Retries, record.Resumes = f.index, f.way, f.retries, f.resumes
	if l := f.context; l != nil {
		record.ContextWorker = l.worker.address
	}
	if l := f.generation; l != nil {
		record.GenerationWorker, record.Recomputed = l.worker.address, l.visit.Recomputed
		if t := l.visit.Timeline; t != nil {
			record.KVBytes, record.DraftTokens, record.AcceptedTokens = t.KVBytes, t.DraftTokens, t.AcceptedTokens
		}
	}
	if record.Streamed { // a stream's timeline ends at its first token
		record.DraftTokens, record.AcceptedTokens = f.progress.Drafts.Tokens, f.progress.Drafts.Accepted
	}
	if first, last := cmp.Or(f.context, f.generation), cmp.Or(f.successor, f.generation, f.context); first != nil {
		prompt := first.told()
		if prompt.Prompt == 0 { // a streamed context leg may tell no usage
			prompt = last.told()
		}
		record.PromptTokens, record.CachedTokens, record.CompletionTokens = prompt.Prompt, prompt.Cached, last.usage.Completion
		record.CachedUntold = prompt.Prompt > 0 && !prompt.HasCached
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
	f.contextID = contextID
	f.router.joiner.Expect(f, contextID)
}

// discardEntries keeps what the workers have of the latest attempt from passing for a request of its own.
func (f *flow) discardEntries() {
	if f.contextID != 0 {
		f.router.joiner.Add(f, f.expectation(telemetry.Path{}, perfjoin.Discarded))
		f.contextID = 0
	}
}

func (f *flow) expectation(path telemetry.Path, status int) *perfjoin.Expectation {
	e := &perfjoin.Expectation{Arrival: path.Arrival, FirstToken: path.End, Status: status}
	for i, l := range []*leg{f.context, f.generation} {
		if l != nil {
			e.Sides[i] = perfjoin.Side{Key: perfjoin.Key{Address: l.worker.address, ContextID: f.contextID}, Sent: l.visit.Sent, Answered: l.visit.Answered}
			if f.contextID == 0 {
				e.Sides[i].Key.ResponseID = f.entry.ID
			}
		}
	}
	return e
}
