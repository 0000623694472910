package router

import (
	"os"
	"runtime/debug"
	"sync"
)

// A collection waits for 32 MiB of garbage, and a quarter of what is live. Go's own rule, as much as is
// live, suits a router at neither end: its few megabytes would be collected after every dozen
// long prompts, and with thousands of streams open it would take twice what they need.
const (
	garbagePercent = 25
	ballastBytes   = 32 << 20 * 100 / garbagePercent
)

// paceCollector applies that to the process, unless the operator has set a pace. It keeps a
// ballast, which counts as live heap but is never touched, and so takes no memory.
var paceCollector = sync.OnceValue(func() (ballast []byte) {
	if os.Getenv("GOGC") != "" || os.Getenv("GOMEMLIMIT") != "" {
		return nil
	}
	debug.SetGCPercent(garbagePercent)
	return make([]byte, ballastBytes)
})
