package worker

import (
	"context"
	"log/slog"
	"time"
)

// logTimeline gives each stage that the request reached as the time since it arrived.
func (j *job) logTimeline(ctx context.Context, log *slog.Logger) {
	if !log.Enabled(ctx, slog.LevelDebug) {
		return
	}
	attributes := []any{
		"id", j.entry.ID, "type", j.request.Disaggregated.Type, "finished", j.choice.finished,
		"prompt_tokens", len(j.work.Prompt), "cached_tokens", j.cachedTokens, "completion_tokens", j.choice.tokens,
	}
	timeline := j.stream.Timeline()
	add := func(stage string, reached time.Time) {
		if !reached.IsZero() {
			attributes = append(attributes, stage, reached.Sub(timeline.Arrival))
		}
	}
	add("transfer_start", timeline.TransferStart)
	add("transfer_end", timeline.TransferEnd)
	add("first_scheduled", timeline.FirstScheduled)
	add("first_token", timeline.FirstToken)
	add("last_token", timeline.LastToken)
	log.DebugContext(ctx, "request", attributes...)
}
