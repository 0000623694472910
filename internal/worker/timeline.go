package worker

import (
	"context"
	"log/slog"
	"time"
)

// logTimeline gives each stage that a prompt reached as the time since it arrived.
func (j *job) logTimeline(ctx context.Context, r *run, log *slog.Logger) {
	if !log.Enabled(ctx, slog.LevelDebug) {
		return
	}
	tokens, finished := 0, r.choices != nil
	for _, c := range r.choices {
		tokens, finished = tokens+c.tokens, finished && c.finished()
	}
	attributes := []any{
		"id", j.entry.ID, "type", j.request.Disaggregated.Type, "finished", finished,
		"prompt_tokens", len(r.work.Prompt), "cached_tokens", r.cachedTokens, "completion_tokens", tokens,
	}
	timeline := r.stream.Timeline()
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
