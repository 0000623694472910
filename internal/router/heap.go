package router

import (
	"os"
	"runtime/debug"
	"sync"
)

// Go collects once the garbage is as large as what is live, which suits a router at neither end.
// Its few megabytes would be collected after every dozen long prompts, and often enough to
// show in the p99 of short ones. With thousands of streams open it would take twice what they need.
const (
	// ballastBytes count as live heap, but are never touched, and so take no memory.
	ballastBytes = 128 << 20
	// They come in pieces, since Go clears, and so touches, the whole of an object that begins on a used page.
	ballastPieces = 128

	usualPercent, crowdedPercent = 40, 10
	// crowd is the number of live requests from which memory matters more than pauses, until half have gone.
	crowd = 1000
)

// collector paces the process's garbage collector.
type collector struct {
	ballast [ballastPieces][]byte
	mu      sync.Mutex
	crowded bool
}

// paceCollector returns nil if the operator has set a pace.
var paceCollector = sync.OnceValue(func() *collector {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return nil
	}
	debug.SetGCPercent(-1) // or else the ballast alone would cause ten collections
	defer debug.SetGCPercent(usualPercent)
	c := new(collector)
	for i := range c.ballast {
		c.ballast[i] = make([]byte, ballastBytes/ballastPieces)
	}
	return c
})

// follow is told the number of live requests.
func (c *collector) follow(requests int) {
	if c == nil {
		return
	}
	c.mu.Lock()
	defer c.mu.Unlock()
	switch {
	case !c.crowded && requests >= crowd:
		c.crowded = true
		debug.SetGCPercent(crowdedPercent)
	case c.crowded && requests < crowd/2:
		c.crowded = false
		debug.SetGCPercent(usualPercent)
	}
}
