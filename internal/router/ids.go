package router

import (
	"math/rand/v2"
	"sync"
	"time"
)

// A request id is laid out as TensorRT-LLM's are: from the top, milliseconds, node, process, counter.
const (
	timeBits, nodeBits, processBits, counterBits = 39, 8, 6, 10
	// firstRequestID keeps clear of the ids that its workers give themselves.
	firstRequestID = 1 << 40
)

// requestIDs mints each disagg_request_id. Routers whose node_id differs never mint the same.
type requestIDs struct {
	origin int64 // the node's and the process's bits, in place

	mu   sync.Mutex
	tick int64 // milliseconds and counter, of the last id
}

// newRequestIDs draws the node if there is none, and always the process, so
// that routers which share a file are still unlikely to meet.
func newRequestIDs(nodeID *int) *requestIDs {
	node := rand.Int64N(1 << nodeBits)
	if nodeID != nil {
		node = int64(*nodeID)
	}
	return &requestIDs{origin: (node<<processBits | rand.Int64N(1<<processBits)) << counterBits}
}

// next never repeats, even if the clock goes back or a millisecond's counter runs out.
func (ids *requestIDs) next() int64 {
	ids.mu.Lock()
	defer ids.mu.Unlock()
	ids.tick = max(ids.tick+1, time.Now().UnixMilli()<<counterBits)
	const shift = nodeBits + processBits + counterBits
	// Time wraps a little early, so that the sum fits and the low bits stay as they are.
	const period = 1<<timeBits - firstRequestID>>shift
	millis, counter := ids.tick>>counterBits%period, ids.tick%(1<<counterBits)
	return firstRequestID + (millis<<shift | ids.origin | counter)
}
