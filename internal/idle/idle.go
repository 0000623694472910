// Package idle is how a background loop rests between rounds, and how it is woken.
// The loop and its channel are left to the caller.
package idle

import (
	"context"
	"time"
)

// For waits for d, or until ctx ends, and reports whether ctx is still live.
func For(ctx context.Context, d time.Duration) bool {
	select {
	case <-ctx.Done():
	case <-time.After(d):
	}
	return ctx.Err() == nil
}

// Wake leaves a wake-up in a channel with room for one, unless one is there. It never blocks.
func Wake(c chan<- struct{}) {
	select {
	case c <- struct{}{}:
	default:
	}
}
