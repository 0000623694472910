package report

import (
	"fmt"
	"math"

	"baton/internal/report/view"
	"baton/internal/telemetry"
)

// An axis runs from 0 to End milliseconds.
type axis struct {
	End   float64
	Ticks []tick
}

type tick struct {
	At    float64 // a fraction of the axis
	Label string
}

// newAxis reaches longest in at most the given number of round steps.
func newAxis(longest float64, steps int) axis {
	const shortest = 0.01
	longest = max(longest, shortest)
	least := longest / float64(steps)
	power := math.Pow(10, math.Floor(math.Log10(least)))
	step := 10 * power
	for _, multiple := range []float64{5, 2, 1} {
		if multiple*power >= least {
			step = multiple * power
		}
	}
	steps = int(math.Ceil(longest / step))
	a := axis{End: step * float64(steps)}
	unit, size := "ms", 1.0
	if a.End > 1000 {
		unit, size = "s", 1000
	}
	for i := range steps + 1 {
		a.Ticks = append(a.Ticks, tick{float64(i) / float64(steps), fmt.Sprintf("%.6g %s", step*float64(i)/size, unit)})
	}
	return a
}

// columns is a chart with an upright stacked bar for each request.
type columns struct {
	Axis    axis
	Width   float64
	Columns []column
}

type column struct {
	view.Row
	X float64
}

// newColumns measures ticks and segments from the top, as SVG does.
func newColumns(requests []telemetry.Request) columns {
	const fewestSlots = 24 // so that a few requests do not make slabs
	longest := 0.0
	for _, r := range requests {
		longest = max(longest, r.TTFT)
	}
	slot := 1 / float64(max(len(requests), fewestSlots))
	c := columns{Axis: newAxis(longest, 7), Width: 0.8 * slot}
	for i := range c.Axis.Ticks {
		c.Axis.Ticks[i].At = 1 - c.Axis.Ticks[i].At
	}
	for i, r := range requests {
		bar := view.Stack(r.Stages, c.Axis.End)
		for j := range bar {
			bar[j].Start = 1 - bar[j].Start - bar[j].Size
		}
		c.Columns = append(c.Columns, column{view.Row{Request: r, Failed: view.Failed(r), Bar: bar}, (float64(i) + 0.1) * slot})
	}
	return c
}
