package console

import (
	"log/slog"
	"regexp"
	"strings"
	"testing"
)

func TestLogLines(t *testing.T) {
	var out strings.Builder
	log := slog.New(NewLogHandler(&out, slog.LevelInfo))
	log.Debug("hidden")
	log.Info("ready")
	log.With("url", "http://a:1").WithGroup("kv").Warn("two\nlines", "why", "no room")
	log.Error("failed", "level", 3, "msg", "kept")
	const want = `INFO  ready
WARN  two\nlines url=http://a:1 kv.why="no room"
ERROR failed level=3 msg=kept
`
	if got := regexp.MustCompile(`(?m)^\d\d:\d\d:\d\d\.\d{3} `).ReplaceAllString(out.String(), ""); got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
}
