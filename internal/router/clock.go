package router

import (
	"context"
	"encoding/json/v2"
	"errors"
	"math"
	"net/http"
	"time"

	"baton/internal/telemetry"
)

const (
	handshakeInterval = 15 * time.Second
	// A handshake makes up to clockProbes probes, and stops at one whose delay is below goodDelay seconds.
	clockProbes = 3
	goodDelay   = 0.005
)

// clockSample is in seconds. The true lead is within half the delay of this one.
type clockSample struct{ lead, delay float64 }

// improves reports whether s should replace old: it is good, or better, or shows that old is wrong by now.
func (s clockSample) improves(old *clockSample) bool {
	return old == nil || s.delay <= max(goodDelay, old.delay) || math.Abs(s.lead-old.lead) > s.delay/2
}

// followClock repeats the handshake until ctx ends, since clocks drift and workers restart.
// Workers that tell no times need none.
func (r *router) followClock(ctx context.Context, w *worker, interval time.Duration) {
	for first := true; r.outsideEngine() == ""; first = false {
		err := r.shakeHands(ctx, w)
		if first {
			close(w.clockTried)
		}
		if first && err != nil && ctx.Err() == nil {
			r.log.Warn("the clock handshake failed, so this worker's times in /perf_metrics may be off", "worker", w.address, "error", err)
		}
		select {
		case <-ctx.Done():
			return
		case <-w.restarted:
			w.clock.Store(nil)
		case <-time.After(interval):
		}
	}
}

func (r *router) shakeHands(ctx context.Context, w *worker) error {
	best := clockSample{delay: math.Inf(1)}
	for probe := 0; probe < clockProbes && best.delay > goodDelay; probe++ {
		sample, err := r.probeClock(ctx, w)
		if err != nil {
			return err
		}
		if sample.delay < best.delay {
			best = sample
		}
	}
	if best.improves(w.clock.Load()) {
		w.clock.Store(&best)
	}
	return r.postOffset(ctx, w)
}

func (r *router) probeClock(ctx context.Context, w *worker) (clockSample, error) {
	sent := telemetry.SteadySeconds(time.Now())
	body, err := r.client.observe(ctx, w, message{method: http.MethodGet, path: telemetry.ClockPath})
	received := telemetry.SteadySeconds(time.Now())
	if err != nil {
		return clockSample{}, err
	}
	var reading telemetry.ClockReading
	const longestUptime = 1e12
	if json.Unmarshal(body, &reading) != nil || reading.Received <= 0 || reading.Transmitted < reading.Received || reading.Transmitted > longestUptime {
		return clockSample{}, errors.New("its answer is not a receive_ts and a later transmit_ts")
	}
	return clockSample{
		lead:  (reading.Received - sent + reading.Transmitted - received) / 2,
		delay: received - sent - (reading.Transmitted - reading.Received),
	}, nil
}

// postOffset has w report its times on this router's clock, until another router posts.
func (r *router) postOffset(ctx context.Context, w *worker) error {
	sample := w.clock.Load()
	if sample == nil {
		return nil
	}
	body, err := json.Marshal(telemetry.ClockOffset{Seconds: -sample.lead})
	if err == nil {
		_, err = r.client.observe(ctx, w, message{method: http.MethodPost, path: telemetry.ClockPath, body: body})
	}
	return err
}
