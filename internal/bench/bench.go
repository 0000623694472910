// Package bench puts load on an OpenAI-compatible server, and measures what its clients would see.
// It leaves starting servers to package launch, and drawing results to package report.
package bench

import (
	"context"
	"fmt"
	"io"
	"time"
)

// A Plan is one benchmark.
type Plan struct {
	Target   Target
	Workload Workload
	Load     Load
	// Think is the pause between an answer and the next turn.
	Think  time.Duration
	Limits Limits
	// Attainment, if not 0, makes it a sweep from Load.Rate, for the highest rate
	// at which this share of the requests is good.
	Attainment float64
	Seed       uint64
	Label      string
	// Progress gets a bar if it is a terminal, and otherwise a few lines.
	Progress io.Writer
}

// Check finds what would keep the plan from running, without a server.
func (p Plan) Check() error {
	_, err := p.Load.schedule(p.Workload.conversations(p.Seed, 0))
	return err
}

// Measure carries the plan out. If ctx ends first, the result has what was complete by then.
// It may have runs even with an error.
func (p Plan) Measure(ctx context.Context) (Result, error) {
	c, err := connect(ctx, p.Target)
	if c != nil {
		defer c.http.CloseIdleConnections()
	}
	if err == nil {
		err = p.probe(ctx, c)
	}
	if err != nil {
		return Result{}, err
	}
	result := Result{
		Version: Version, Kind: Kind, Label: p.Label, URL: c.shownURL, Model: c.Model, Endpoint: string(c.endpoint),
		Workload: p.Workload.String(), Seed: p.Seed, Limits: p.Limits,
	}
	next := func(load Load) (Run, error) {
		run, err := p.run(ctx, c, load, len(result.Runs))
		if err == nil {
			result.Runs = append(result.Runs, run)
		}
		return run, err
	}
	if p.Attainment == 0 {
		_, err = next(p.Load)
	} else {
		result.Sweep = &SweepOutcome{Attainment: p.Attainment}
		err = result.Sweep.search(p.Load.Rate, next)
	}
	return result, err
}

// probe sends one short request that is not measured. It finds a server that
// would refuse them all, and pays for whatever the server does only once.
func (p Plan) probe(ctx context.Context, c *client) error {
	words := prompt{passages: []passage{{stream(p.Seed, probeStream).Uint64(), 4}}}
	body, _ := c.body(nil, turn{words, 2})
	if sample, _ := c.send(ctx, body, time.Now()); sample.Error != "" {
		return fmt.Errorf("a trial request to %s%s failed: %s", c.shownURL, c.endpoint, sample.Error)
	}
	return nil
}

func (p Plan) run(ctx context.Context, c *client, load Load, number int) (Run, error) {
	all := p.Workload.conversations(p.Seed, number)
	run, err := load.schedule(all)
	if err != nil {
		return run, err
	}
	requests := 0
	for _, conversation := range all {
		requests += len(conversation.turns)
	}
	r := runner{client: c, think: p.Think, meter: newMeter(p.Progress, run.load(), requests)}
	defer r.meter.stop()
	run.Samples = r.run(ctx, all, run.Concurrency)
	run.Start, run.Interrupted = r.start.UTC(), len(run.Samples) < requests
	for i := range run.Samples {
		run.Samples[i].Good = p.Limits.keptBy(run.Samples[i])
	}
	run.Summary, run.Records = summarize(run.Samples), c.records(ctx, run.Samples)
	return run, nil
}
