package launch

import (
	"context"
	"io"
	"log/slog"
	"os"
	"time"

	"baton/internal/api"
)

// SupervisedFlag is the hidden flag that makes a command run under [Supervised].
const SupervisedFlag = "supervised"

const (
	// lifelineFD is a pipe whose other end only the parent holds. It closes when
	// the parent asks its child to stop, and also however the parent dies.
	lifelineFD = 3
	// stopGrace is how long a child may take to stop by itself.
	stopGrace = 3 * time.Second

	// ReadyMessage is what every server logs, with its "url", once it takes requests.
	ReadyMessage = "ready"
	// failedMessage is a child's last record, with its "error".
	failedMessage = "failed"
)

// Supervised runs a server as a child of [Run], and then ends the process. The
// server stops when its parent does. It logs JSON, from which the parent learns
// its address or its failure; so it logs at least at level info, and the parent
// does the filtering.
func Supervised(ctx context.Context, level slog.Level, serve func(context.Context, *slog.Logger) error) {
	ctx, cancel := context.WithCancelCause(ctx)
	go func() {
		_, _ = io.Copy(io.Discard, os.NewFile(lifelineFD, "lifeline"))
		cancel(api.ErrStopNow)
		// A parent that was killed cannot kill a child that is stuck.
		time.Sleep(stopGrace)
		os.Exit(1)
	}()
	log := slog.New(slog.NewJSONHandler(os.Stderr, &slog.HandlerOptions{Level: min(level, slog.LevelInfo), ReplaceAttr: readableDuration}))
	slog.SetDefault(log)
	if err := serve(ctx, log); err != nil && ctx.Err() == nil {
		log.Error(failedMessage, "error", err.Error())
		os.Exit(1)
	}
	os.Exit(0)
}

// readableDuration keeps the JSON handler from writing nanoseconds.
func readableDuration(_ []string, a slog.Attr) slog.Attr {
	if a.Value.Kind() == slog.KindDuration {
		return slog.String(a.Key, a.Value.String())
	}
	return a
}
