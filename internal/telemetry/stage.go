package telemetry

import "time"

// Stage is a part of the time to a request's first token.
type Stage string

// The stages, as JSON and label values spell them.
const (
	StageRouterQueue          Stage = "router_queue"
	StageTokenize             Stage = "tokenize"
	StageContextQueue         Stage = "context_queue"
	StagePrefill              Stage = "prefill"
	StageGenerationPreprocess Stage = "generation_preprocess"
	StageWaitForRoom          Stage = "wait_for_room"
	StageTransfer             Stage = "transfer"
	StageFirstByte            Stage = "first_byte"

	// StageNetwork is the way between the router and the workers, out and back.
	StageNetwork Stage = "network"
	// StageRetry is attempts that failed, and the pauses after them.
	StageRetry Stage = "retry"
	// StageDecode is the later tokens of an unstreamed answer, whose client sees none before the last.
	StageDecode Stage = "decode"
	// StageContextCall and StageGenerationCall are a whole call to a worker that did not tell its times.
	StageContextCall    Stage = "context_call"
	StageGenerationCall Stage = "generation_call"
)

// Stages lists every stage, in the order in which a request passes them.
var Stages = []Stage{
	StageRouterQueue, StageRetry, StageNetwork, StageTokenize, StageContextQueue, StagePrefill, StageContextCall,
	StageGenerationPreprocess, StageWaitForRoom, StageTransfer, StageGenerationCall, StageDecode, StageFirstByte,
}

// Breakdown is milliseconds by stage. A stage that the request did not pass is absent.
type Breakdown map[Stage]float64

// Milliseconds is d in the unit of a Breakdown.
func Milliseconds(d time.Duration) float64 { return float64(d) / float64(time.Millisecond) }

// Path is what is known of a request's way to its first token, on one clock.
type Path struct {
	Arrival time.Time
	// Context and Generation are nil if there was no such call.
	Context, Generation *Visit
	// End is when the router had the first token for the client, or gave up.
	End      time.Time
	Streamed bool
}

// Visit is one call to a worker.
type Visit struct {
	// Sent and Answered are the router's times. Answered is zero if the call failed.
	Sent, Answered time.Time
	// FirstTried is when the first of the attempts that failed before this one was made, or zero.
	FirstTried time.Time
	// Timeline is nil if the worker did not tell it.
	Timeline *Timeline
	// Recomputed says that the hand-over failed, so the worker read the prompt itself.
	Recomputed bool
}

// Interval is an unbroken stretch of one stage.
type Interval struct {
	Stage      Stage
	Start, End time.Time
}

// Intervals cuts the time from Arrival to End into stages, with no gap and no overlap whatever the
// times are. Where two legs run at once, the time goes to the context leg, which the other waits for.
func (p Path) Intervals() []Interval {
	c := cutter{at: p.Arrival, end: p.End}
	if p.Context != nil {
		c.readPrompt(p.Context, StageContextCall)
		if p.Generation == nil {
			c.comeBack(p.Context, StageFirstByte)
		} else if !p.Generation.Sent.Before(p.Context.Answered) {
			c.comeBack(p.Context, StageGenerationPreprocess)
		}
	}
	last := p.Generation
	switch {
	case last == nil && p.Context == nil:
		c.cut(StageRouterQueue, p.End)
	case last == nil:
	case p.Context == nil:
		c.readPrompt(last, StageGenerationCall)
	default:
		c.takeOver(last)
	}
	if last != nil && last.Timeline != nil && !p.Streamed {
		c.cut(StageDecode, last.Timeline.LastToken)
	}
	if last != nil {
		c.comeBack(last, StageFirstByte)
	}
	c.cut(StageFirstByte, p.End)
	return c.intervals
}

// Breakdown adds up the intervals, and so sums to End less Arrival.
func (p Path) Breakdown() Breakdown {
	stages := Breakdown{}
	for _, interval := range p.Intervals() {
		stages[interval.Stage] += Milliseconds(interval.End.Sub(interval.Start))
	}
	return stages
}

// cutter moves through a request's time, and only forwards.
type cutter struct {
	at, end   time.Time
	intervals []Interval
}

// cut gives stage the time up to until, unless that has passed or is unknown.
func (c *cutter) cut(stage Stage, until time.Time) {
	if until.After(c.end) {
		until = c.end
	}
	if until.After(c.at) {
		c.intervals = append(c.intervals, Interval{stage, c.at, until})
		c.at = until
	}
}

func (c *cutter) readPrompt(v *Visit, undivided Stage) {
	c.cutRetries(StageRouterQueue, v)
	c.cut(StageRouterQueue, v.Sent)
	t := v.Timeline
	if t == nil {
		c.cutCall(undivided, v)
		return
	}
	c.cut(StageNetwork, t.ServerArrival)
	c.cut(StageTokenize, t.Arrival)
	c.cut(StageContextQueue, t.FirstScheduled)
	c.cut(StagePrefill, t.FirstToken)
}

func (c *cutter) takeOver(v *Visit) {
	c.cutRetries(StageGenerationPreprocess, v)
	t := v.Timeline
	if t == nil {
		c.cutCall(StageGenerationCall, v)
		return
	}
	c.cut(StageGenerationPreprocess, v.Sent)
	c.cut(StageNetwork, t.ServerArrival)
	c.cut(StageGenerationPreprocess, t.Arrival)
	c.cut(StageTransfer, t.Claimed)
	if t.TransferStart.IsZero() && !v.Recomputed { // there was nothing to fetch
		c.cut(StageWaitForRoom, t.FirstScheduled)
	}
	c.cut(StageWaitForRoom, t.TransferStart)
	c.cut(StageTransfer, t.TransferEnd)
	if v.Recomputed {
		c.cut(StageTransfer, t.FirstScheduled) // one that failed has no end of its own
		c.cut(StagePrefill, t.FirstToken)
	}
}

// comeBack gives writing the answer to a stage, and the rest of the call to the network.
func (c *cutter) comeBack(v *Visit, writing Stage) {
	if v.Timeline != nil && !v.Timeline.Answered.IsZero() {
		c.cut(writing, v.Timeline.Answered)
		c.cut(StageNetwork, v.Answered)
	}
}

func (c *cutter) cutCall(stage Stage, v *Visit) {
	if v.Answered.IsZero() {
		c.cut(stage, c.end)
	}
	c.cut(stage, v.Answered)
}

func (c *cutter) cutRetries(before Stage, v *Visit) {
	if !v.FirstTried.IsZero() {
		c.cut(before, v.FirstTried)
		c.cut(StageRetry, v.Sent)
	}
}
