// Package telemetry records what happens to requests. It leaves serving the
// records to the worker and the router.
package telemetry

import "time"

// Timeline is when one request reached each stage on one worker. Each time is
// taken once, on the monotonic clock, and is zero if the stage was not reached.
type Timeline struct {
	Arrival        time.Time
	TransferStart  time.Time
	TransferEnd    time.Time
	FirstScheduled time.Time
	FirstToken     time.Time
	LastToken      time.Time
}
