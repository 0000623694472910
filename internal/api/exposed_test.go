package api

import (
	"log/slog"
	"strings"
	"testing"

	"baton/internal/access"
	"baton/internal/config"
)

func TestAnExposedServerSaysWhichKeyItLacks(t *testing.T) {
	internal := config.Access{InternalRequestAuthKey: "inner"}
	for _, c := range []struct {
		cfg    config.Access
		served access.Class
		want   string
	}{
		{config.Access{}, access.Peer, `WARN msg="NO KEY IS SET`},
		{internal, access.Client, `WARN msg="NO API KEY IS SET`},
		{internal, access.Peer, `INFO msg="keys and prompts cross the network unencrypted`},
	} {
		var logged strings.Builder
		log := slog.New(slog.NewTextHandler(&logged, nil))
		guard, err := access.New(c.cfg, log)
		if err != nil {
			t.Fatal(err)
		}
		listener, _, err := ListenGuarded(guard, c.served, "127.0.0.1", 0, log)
		if err != nil || listener.Close() != nil || logged.Len() > 0 {
			t.Fatalf("on loopback: %v, and the log %q", err, logged.String())
		}
		if warnIfExposed(guard, c.served, log); !strings.Contains(logged.String(), c.want) {
			t.Errorf("got %q, want %q", logged.String(), c.want)
		}
	}
}
