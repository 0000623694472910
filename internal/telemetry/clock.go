package telemetry

import (
	"math"
	"sync/atomic"
	"time"
)

// ClockPath is where a router reads a worker's clock, and then posts its offset.
const ClockPath = "/steady_clock_offset"

// ClockReading answers a GET of ClockPath. It leaves out any offset, so each
// handshake replaces the last.
type ClockReading struct {
	Received    float64 `json:"receive_ts"`
	Transmitted float64 `json:"transmit_ts"`
}

// ClockOffset is posted to ClockPath: the seconds to add to each reported time.
type ClockOffset struct {
	Seconds float64 `json:"offset"`
}

var processStart = time.Now()

// SteadySeconds is t on this process's steady clock, which starts at the Unix
// time of the process's start and never jumps.
func SteadySeconds(t time.Time) float64 {
	return float64(processStart.UnixMicro())/1e6 + t.Sub(processStart).Seconds()
}

// Clock is the steady clock, moved by a router's offset. The zero Clock has none.
type Clock struct{ offsetBits atomic.Uint64 }

// Offset is the seconds that are added to SteadySeconds.
func (c *Clock) Offset() float64 { return math.Float64frombits(c.offsetBits.Load()) }

// SetOffset replaces the offset.
func (c *Clock) SetOffset(seconds float64) { c.offsetBits.Store(math.Float64bits(seconds)) }
