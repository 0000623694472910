//go:build integration

package placement

import (
	"testing"

	"baton/internal/config"
)

func TestLeastWorkOnTheMooncakeTrace(t *testing.T) {
	const bestReuse = 0.32 // of one cache without limit
	trace := readTrace(t, "../../../../shared/traces/mooncake-conversation.jsonl")
	for _, speed := range replaySpeeds {
		got := runReplay(t, trace, config.DefaultRouter(config.RouterLeastWork), ampleTokens, speed)
		if got.reuse < 0.95*bestReuse || got.imbalance > 1.25 {
			t.Errorf("at %g tokens/s: %+v", speed, got)
		}
	}
}
