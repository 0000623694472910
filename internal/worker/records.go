package worker

import (
	"encoding/json/v2"
	"math"
	"net/http"
	"time"

	"baton/internal/api"
	"baton/internal/telemetry"
)

// maxOffset, in seconds, is beyond the distance between any two clocks, and keeps times precise to microseconds.
const maxOffset = 1e10

func drainEntries(s *service, to *api.Responder, _ *http.Request) error {
	return to.Answer(s.recorder.entries.Drain())
}

func listRequests(s *service, to *api.Responder, r *http.Request) error {
	requests, ok := telemetry.SelectRequests(s.recorder.requests.Snapshot(), r.URL.Query())
	if !ok {
		return api.Invalid("limit", "must be a whole number above 0")
	}
	return to.Answer(requests)
}

func readClock(_ *service, to *api.Responder, _ *http.Request) error {
	now := telemetry.SteadySeconds(time.Now())
	return to.Answer(telemetry.ClockReading{Received: now, Transmitted: now})
}

func setClock(s *service, to *api.Responder, r *http.Request) error {
	body, err := api.ReadBody(r)
	if err != nil {
		return err
	}
	var posted struct {
		Offset *float64 `json:"offset"`
	}
	if json.Unmarshal(body, &posted) != nil || posted.Offset == nil || math.Abs(*posted.Offset) > maxOffset {
		return api.Invalid("offset", `must be seconds from %g to %g, as in {"offset": -0.25}`, -maxOffset, maxOffset)
	}
	s.recorder.clock.SetOffset(*posted.Offset)
	to.AnswerEmpty(http.StatusOK)
	return nil
}
