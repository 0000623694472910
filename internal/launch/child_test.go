package launch

import (
	"log/slog"
	"regexp"
	"strings"
	"testing"

	"baton/internal/console"
)

func TestAChildsLogIsPassedOnUnderItsName(t *testing.T) {
	var out strings.Builder
	c := &child{name: "context-0", log: slog.New(console.NewLogHandler(&out, slog.LevelInfo)), ready: make(chan struct{})}
	c.follow(strings.NewReader(`{"time":"t","level":"DEBUG","msg":"hidden"}
{"time":"t","level":"INFO","msg":"ready","url":"http://a:1","id":9007199254740993,"peers":["b","c"]}
{"time":"t","level":"ERROR","msg":"failed","error":"out of\nluck"}

panic: cut short`))
	const want = `INFO  [context-0] ready url=http://a:1 id=9007199254740993 peers="[b c]"
ERROR [context-0] panic: cut short
`
	if got := regexp.MustCompile(`(?m)^\S+ `).ReplaceAllString(out.String(), ""); got != want {
		t.Errorf("got:\n%swant:\n%s", got, want)
	}
	if url, err := c.waitReady(t.Context()); url != "http://a:1" || err != nil {
		t.Errorf("ready at %q, %v", url, err)
	}
	if got, want := c.exitError().Error(), "context-0 failed: out of\nluck"; got != want {
		t.Errorf("got %q, want %q", got, want)
	}
}
