package report

import (
	"cmp"
	"maps"
	"slices"

	"baton/internal/report/view"
	"baton/internal/telemetry"
)

// A timeline shows what each worker was doing, and when.
type timeline struct {
	Axis    axis
	Workers []*track
}

// A track is one worker's stays. Those that overlap are in different lanes.
type track struct {
	place
	Stays []stay
	// Height is in pixels, and Thickness is the fraction of it that a stay takes.
	Height    int
	Thickness float64
}

type place struct{ Role, Address string }

// A stay is the stages that one request spent on one worker.
type stay struct {
	ID       string
	Y        float64
	Segments []view.Segment
}

func newTimeline(requests []telemetry.Request) timeline {
	arrival := func(r telemetry.Request) float64 { return telemetry.Milliseconds(r.Start.Sub(requests[0].Start)) }
	end := 0.0
	for _, r := range requests {
		end = max(end, arrival(r)+max(r.Total, r.TTFT))
	}
	t := timeline{Axis: newAxis(end, 14)}
	tracks := map[place]*track{}
	for _, r := range requests {
		for where, segments := range segmentsByPlace(r, arrival(r), t.Axis.End) {
			if tracks[where] == nil {
				tracks[where] = &track{place: where}
			}
			tracks[where].Stays = append(tracks[where].Stays, stay{ID: r.ID, Segments: segments})
		}
	}
	t.Workers = slices.SortedFunc(maps.Values(tracks), func(a, b *track) int {
		return cmp.Or(cmp.Compare(a.Role, b.Role), cmp.Compare(a.Address, b.Address))
	})
	for _, worker := range t.Workers {
		worker.fillLanes()
	}
	return t
}

// segmentsByPlace includes the decoding that follows the first token.
func segmentsByPlace(r telemetry.Request, arrival, scale float64) map[place][]view.Segment {
	segments := view.Stack(r.Stages, scale)
	if rest := r.Total - r.TTFT; rest > 0 {
		segments = append(segments, view.Segment{Label: view.LabelOf(telemetry.StageDecode), Milliseconds: rest, Start: r.TTFT / scale, Size: rest / scale})
	}
	byPlace := map[place][]view.Segment{}
	for _, segment := range segments {
		if where, ok := placeOf(r, segment.Stage); ok {
			segment.Start += arrival / scale
			byPlace[where] = append(byPlace[where], segment)
		}
	}
	return byPlace
}

// placeOf finds the worker on which r spent a stage, if it was on one.
func placeOf(r telemetry.Request, stage telemetry.Stage) (place, bool) {
	switch stage {
	case view.StageOutside, view.StageUntold, telemetry.StageRouterQueue, telemetry.StageRetry:
		return place{}, false
	case telemetry.StageTokenize, telemetry.StageContextQueue, telemetry.StagePrefill, telemetry.StageContextCall:
		if r.ContextWorker != "" {
			return place{"context", r.ContextWorker}, true
		}
	}
	switch {
	case r.GenerationWorker != "":
		return place{"generation", r.GenerationWorker}, true
	case r.ContextWorker != "":
		return place{"context", r.ContextWorker}, true
	}
	return place{Role: "server"}, true
}

// fillLanes puts each stay in the first lane that is free.
func (t *track) fillLanes() {
	const lanePixels, leastPixels, mostPixels = 10, 20, 200
	slices.SortStableFunc(t.Stays, func(a, b stay) int { return cmp.Compare(a.Segments[0].Start, b.Segments[0].Start) })
	var freeFrom []float64
	for i, s := range t.Stays {
		lane := slices.IndexFunc(freeFrom, func(free float64) bool { return free <= s.Segments[0].Start })
		if lane < 0 {
			lane, freeFrom = len(freeFrom), append(freeFrom, 0)
		}
		last := s.Segments[len(s.Segments)-1]
		freeFrom[lane], t.Stays[i].Y = last.Start+last.Size, float64(lane)
	}
	lanes := float64(len(freeFrom))
	for i := range t.Stays {
		t.Stays[i].Y = (t.Stays[i].Y + 0.1) / lanes
	}
	t.Height, t.Thickness = min(max(len(freeFrom)*lanePixels, leastPixels), mostPixels), 0.8/lanes
}
