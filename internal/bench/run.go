package bench

import (
	"context"
	"encoding/json/jsontext"
	"errors"
	"slices"
	"sync"
	"time"
)

// lookahead is how many requests are written before their time, so that a burst does not wait for its text.
const lookahead = 256

// longestRun keeps a mistaken rate or timestamp from becoming a run that never ends.
const longestRun = 30 * 24 * time.Hour

// A Load says when conversations begin. Exactly one field is set.
type Load struct {
	// Concurrency clients each begin a conversation as their last one ends.
	Concurrency int
	// Rate stretches the workload's times to this many arrivals a second, whatever the server does.
	Rate float64
	// Speed divides the workload's times.
	Speed float64
}

// schedule returns the Run of this load with no results yet, and scales the arrivals to it.
func (l Load) schedule(all []conversation) (Run, error) {
	gaps, span := float64(len(all)-1), all[len(all)-1].atSeconds
	switch {
	case l.Concurrency > 0:
		return Run{Concurrency: l.Concurrency}, nil
	case span == 0 && l.Rate > 0:
		return Run{}, errors.New("all requests arrive at one moment, so they have no rate to set: raise --requests")
	case span == 0:
		return Run{Concurrency: len(all)}, nil
	case l.Speed > 0:
		l.Rate = l.Speed * gaps / span
	}
	if gaps/l.Rate > longestRun.Seconds() {
		return Run{}, errors.New("the run would take over 30 days: raise --rate or --speed, or lower --requests")
	}
	for i := range all {
		all[i].atSeconds = all[i].atSeconds / span * gaps / l.Rate
	}
	return Run{Rate: l.Rate}, nil
}

// An opening is a conversation whose first request is ready to send.
type opening struct {
	conversation
	index    int
	body     []byte
	messages []jsontext.Value
}

// A runner sends one run.
type runner struct {
	client  *client
	think   time.Duration
	meter   meter
	start   time.Time
	samples [][]Sample // by conversation, each written by one goroutine
	running sync.WaitGroup
}

// run returns once all has been answered, or ctx has ended. An open loop has no clients.
func (r *runner) run(ctx context.Context, all []conversation, clients int) []Sample {
	r.samples = make([][]Sample, len(all))
	openings := r.prepare(ctx, all)
	r.start = time.Now()
	if clients == 0 {
		r.openLoop(ctx, openings)
	}
	for range min(clients, len(all)) {
		r.running.Go(func() { r.closedLoop(ctx, openings) })
	}
	r.running.Wait()
	return slices.Concat(r.samples...)
}

// prepare returns when the first openings are ready, and goes on writing the others.
func (r *runner) prepare(ctx context.Context, all []conversation) <-chan opening {
	openings := make(chan opening, lookahead)
	write := func(from, to int) {
		for i := from; i < to && ctx.Err() == nil; i++ {
			body, messages := r.client.body(all[i].history, all[i].turns[0])
			select {
			case openings <- opening{all[i], i, body, messages}:
			case <-ctx.Done():
			}
		}
	}
	write(0, min(lookahead, len(all)))
	r.running.Go(func() {
		write(lookahead, len(all))
		close(openings)
	})
	return openings
}

func (r *runner) openLoop(ctx context.Context, openings <-chan opening) {
	for o := range openings {
		due := r.start.Add(time.Duration(o.atSeconds * float64(time.Second)))
		if !sleepUntil(ctx, due) {
			return
		}
		r.running.Go(func() { r.converse(ctx, o, due) })
	}
}

func (r *runner) closedLoop(ctx context.Context, openings <-chan opening) {
	due := r.start
	for o := range openings {
		r.converse(ctx, o, due)
		due = time.Now()
	}
}

// converse sends each turn once the last has been answered and thought about.
func (r *runner) converse(ctx context.Context, o opening, due time.Time) {
	var sample Sample
	var answer string
	for i, t := range o.turns {
		if sample.Error != "" {
			// It counts, or a server would gain by failing early.
			sample = Sample{Error: "not sent, since an earlier turn failed"}
		} else {
			if i > 0 {
				due = time.Now().Add(r.think)
				o.body, o.messages = r.client.body(withMessage(o.messages, "assistant", answer), t)
			}
			if !sleepUntil(ctx, due) {
				return
			}
			if sample, answer = r.client.send(ctx, o.body, due); sample.Error != "" && ctx.Err() != nil {
				return
			}
		}
		sample.Conversation, sample.Turn, sample.DueMs = o.index, i, milliseconds(due.Sub(r.start))
		r.samples[o.index] = append(r.samples[o.index], sample)
		r.meter.advance()
	}
}

// sleepUntil reports whether ctx is still alive.
func sleepUntil(ctx context.Context, t time.Time) bool {
	if wait := time.Until(t); wait > 0 {
		select {
		case <-time.After(wait):
		case <-ctx.Done():
		}
	}
	return ctx.Err() == nil
}
