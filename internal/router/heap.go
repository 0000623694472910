package router

import "sync"

// ballastBytes is the least garbage that a collection waits for. A router's own heap is a few
// megabytes, so without this a dozen long prompts would bring on a collection, which costs as much as several.
const ballastBytes = 16 << 20

// ballast counts as live heap, but is never touched, and so takes no memory. Unlike a fixed
// GOGC, it makes little difference once thousands of streams are open.
var ballast = sync.OnceValue(func() []byte { return make([]byte, ballastBytes) })
