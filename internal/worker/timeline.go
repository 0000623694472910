package worker

import (
	"cmp"
	"context"
	"encoding/json/v2"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"time"

	"baton/internal/api"
	"baton/internal/telemetry"
	"baton/internal/telemetry/tracing"
)

// timeline adds what the server knows to the engine's record of a prompt.
func (j *job) timeline(r *run) (t telemetry.Timeline) {
	if r.stream != nil {
		t = r.stream.Timeline()
	}
	t.ServerArrival, t.ServerFirstToken, t.Answered = j.arrival, r.firstToken, j.answered
	t.OutputTokens = 0 // the engine may have run past a stop string
	for _, c := range r.choices {
		t.OutputTokens += c.tokens
	}
	if j.resume != nil && r.choices != nil {
		t.OutputTokens = max(t.OutputTokens-j.resume.Tokens(), 0)
	}
	return t
}

// announce tells a router the stages so far, while headers can still be set.
func (j *job) announce() {
	if j.first != nil && !j.to.Committed() {
		j.answered = time.Now()
		j.to.Header().Set(telemetry.TimelineHeader, j.timeline(j.first).Header())
	}
}

// answer sends a whole response, once the request is on record.
func (j *job) answer(ctx context.Context, body any) error {
	j.announce()
	for name, value := range j.finish(ctx) {
		j.to.Header().Set(name, value)
	}
	return j.to.Answer(body)
}

// endStream is answer for a stream whose [DONE] is queued.
func (j *job) endStream(ctx context.Context) error {
	j.announce()
	if headers := j.finish(ctx); headers != nil {
		data, err := json.Marshal(headers, json.Deterministic(true))
		if err != nil {
			return err
		}
		j.to.QueueRaw(fmt.Appendf(nil, "event: %s\ndata: %s\n\n", telemetry.MetricsEvent, data))
	}
	return j.to.Flush()
}

// finish records a request that has its answer, so that whoever has read the answer
// finds it in every view. It returns the timing headers, if they were asked for.
func (j *job) finish(ctx context.Context) (headers map[string]string) {
	rec := j.service.recorder
	j.keep(ctx, http.StatusOK)
	for _, r := range j.runs {
		if j.entry.Trial || r.firstToken.IsZero() { // a stream may be resumed after its last token
			continue
		}
		t := j.timeline(r)
		rec.series.finished(t, r.choices)
		rec.series.fetched(t, r.stream)
		if !j.service.cfg.ReturnsPerfMetrics() || j.resume != nil { // which would show as a second request
			continue
		}
		entry := telemetry.WorkerEntry{RequestID: r.stream.ID(), ContextID: j.contextID, Metrics: t.Perf(&rec.clock), Baton: t.Details(j.entry.ID, &rec.clock)}
		rec.finished(entry, t)
		if r == j.first && j.header.Get(telemetry.ReturnMetricsHeader) == "1" {
			headers = entry.Metrics.Timing.Headers("server")
		}
	}
	return headers
}

// attempted is the job's prompts, or an empty one if it was refused before it had any.
func (j *job) attempted() []*run {
	if len(j.runs) == 0 {
		return []*run{{}}
	}
	return j.runs
}

// keep puts a record of each prompt in the ring.
func (j *job) keep(ctx context.Context, status int) {
	j.status, j.ended = status, time.Now()
	if j.entry.Trial {
		return
	}
	for _, r := range j.attempted() {
		record := j.record(ctx, r)
		j.service.recorder.requests.Add(record)
		if status == http.StatusOK {
			j.service.recorder.series.passed(record.Stages)
		}
	}
}

func (j *job) record(ctx context.Context, r *run) telemetry.Request {
	t := j.timeline(r)
	record := telemetry.Request{
		ID: j.entry.ID, PromptIndex: r.index, TraceID: j.span.TraceID(), Start: j.arrival, Endpoint: string(j.endpoint), Status: j.status,
		PromptTokens: t.PromptTokens, CachedTokens: r.cachedTokens, CompletionTokens: t.OutputTokens, KVBytes: t.KVBytes,
		DraftTokens: t.DraftTokens, AcceptedTokens: t.AcceptedTokens,
		Recomputed: r.recomputed, Total: telemetry.Milliseconds(j.ended.Sub(j.arrival)),
	}
	if j.request != nil {
		record.Streamed, record.Flow = j.request.Streaming.Enabled, flowOf(&j.request.Disaggregated, r)
	}
	path := telemetry.Path{Arrival: j.arrival, End: j.ended, Streamed: record.Streamed}
	if record.Streamed {
		path.End = cmp.Or(t.ServerFirstToken, j.ended)
	}
	visit := &telemetry.Visit{Timeline: cutShort(t, j.ended), Recomputed: r.recomputed}
	if address := ctx.Value(http.LocalAddrContextKey).(net.Addr).String(); r.work.HoldAs != nil {
		path.Context, record.ContextWorker = visit, address
	} else {
		path.Generation, record.GenerationWorker = visit, address
	}
	if j.request != nil && j.request.Disaggregated.Type == api.GenerationOnly {
		path.Context = &telemetry.Visit{Timeline: new(telemetry.Timeline)} // it took none of this worker's time
	}
	record.Stages, record.TTFT = path.Breakdown(), telemetry.Milliseconds(path.End.Sub(j.arrival))
	return record
}

// cutShort lets the stage in which a request failed run to its end.
func cutShort(t telemetry.Timeline, end time.Time) *telemetry.Timeline {
	if !t.TransferStart.IsZero() && t.FirstScheduled.IsZero() {
		t.TransferEnd = end
	}
	t.Arrival, t.FirstScheduled, t.FirstToken = cmp.Or(t.Arrival, end), cmp.Or(t.FirstScheduled, end), cmp.Or(t.FirstToken, end)
	return &t
}

func flowOf(params *api.Disaggregated, r *run) telemetry.Flow {
	switch {
	case params.Type == api.ContextAndGeneration:
		return telemetry.FlowAggregated
	case r.work.FakeFirst != nil:
		return telemetry.FlowGenerationOnly
	case params.GenerationFirst:
		return telemetry.FlowGenerationFirst
	}
	return telemetry.FlowContextFirst
}

// conclude follows the last byte of an answer, or any failure.
func (j *job) conclude(ctx context.Context, err error, log *slog.Logger) {
	if j.status == 0 {
		j.keep(ctx, api.AsError(ctx, err).Status)
		j.service.recorder.series.failed(j.status)
	}
	outcome := tracing.Outcome{RequestID: j.entry.ID, Status: j.status}
	for _, r := range j.attempted() {
		t := j.timeline(r)
		j.span.Timeline(t)
		outcome.PromptTokens, outcome.CompletionTokens = outcome.PromptTokens+t.PromptTokens, outcome.CompletionTokens+t.OutputTokens
		if r.stream != nil && log.Enabled(ctx, slog.LevelDebug) {
			j.logTimeline(ctx, t, log)
		}
	}
	j.span.End(j.ended, outcome)
}

// logTimeline gives each stage that a prompt reached as the time since the request arrived.
func (j *job) logTimeline(ctx context.Context, t telemetry.Timeline, log *slog.Logger) {
	attributes := []any{
		"request_id", j.entry.ID, "type", j.request.Disaggregated.Type, "status", j.status,
		"prompt_tokens", t.PromptTokens, "cached_tokens", t.CachedTokens, "completion_tokens", t.OutputTokens,
	}
	add := func(stage string, reached time.Time) {
		if !reached.IsZero() {
			attributes = append(attributes, stage, reached.Sub(t.ServerArrival))
		}
	}
	add("arrival", t.Arrival)
	add("transfer_start", t.TransferStart)
	add("transfer_end", t.TransferEnd)
	add("first_scheduled", t.FirstScheduled)
	add("first_token", t.FirstToken)
	add("last_token", t.LastToken)
	log.DebugContext(ctx, "request", attributes...)
}
