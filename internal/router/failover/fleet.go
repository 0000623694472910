// Package failover makes the router's decisions about one request: which workers may
// take its next leg, and what follows a failure. It sees only snapshots, and has no I/O,
// clock, lock or goroutine. The choice among those workers is left to package policy.
package failover

import (
	"errors"
	"fmt"
	"slices"
	"strings"
)

// State is what a router believes of a worker.
type State string

// The states. Only Ready and Doubtful workers get new work.
const (
	Ready State = "ready"
	// Doubtful is slow to answer a probe, or no longer listed. It is used only for want of another.
	Doubtful State = "doubtful"
	Draining State = "draining"
	Down     State = "down"
	Stalled  State = "stalled"
)

// Worker is a snapshot of one worker.
type Worker struct {
	Address string
	State   State
	// Repeatable says that a stream which it began can go on elsewhere, and that it
	// can read a prompt itself. That holds for Baton's workers.
	Repeatable bool
	// Fingerprint is equal for workers that can share KV, and Numerics for those that also
	// compute the same bits. Each is empty if the worker does not tell it.
	Fingerprint, Numerics string
}

// Serves reports whether w takes new work.
func (w Worker) Serves() bool { return w.State == Ready || w.State == Doubtful }

// Fits reports whether w and other may work on one request.
func (w Worker) Fits(other Worker) bool {
	return w.Fingerprint == other.Fingerprint || w.Fingerprint == "" || other.Fingerprint == ""
}

// Fleet is the workers of each role. One that plays both is in both lists.
type Fleet struct {
	Context, Generation []Worker

	usual offers // see Prepared
}

// Check says why f can take no new request, if so.
func (f Fleet) Check() error {
	_, err := new(Course).Contexts(f)
	return err
}

// Contexts returns the workers that may read the prompt. If there is none and no error,
// a generation worker is to read it.
func (c *Course) Contexts(f Fleet) ([]Worker, error) {
	if c.isNew() && f.usual.contexts != nil {
		return f.usual.contexts, nil
	}
	generation, serving := keep(f.Generation, Worker.Serves), keep(f.Context, Worker.Serves)
	switch {
	case len(generation) == 0:
		return nil, noGeneration(f)
	case len(serving) == 0 && (c.Standalone || slices.ContainsFunc(generation, isRepeatable)):
		return nil, nil
	case len(serving) == 0:
		return c.best(f.Context), nil // other engines' generation workers may be set up for hand-overs alone
	}
	paired := keep(serving, func(w Worker) bool { return slices.ContainsFunc(generation, w.Fits) })
	if len(paired) == 0 {
		return nil, fmt.Errorf("no context worker has a generation worker's fingerprint (context: %s; generation: %s): "+
			"they differ in weights, config, tokenizer, KV type or wire version, so start one of each role with the same",
			fingerprints(serving), fingerprints(generation))
	}
	return c.best(paired), nil
}

// Generations returns the workers that may write the answer, or go on with it. Partner is
// the context worker whose KV they are to take, or nil.
func (c *Course) Generations(f Fleet, partner *Worker) ([]Worker, error) {
	if offered := f.usual.generations(partner); c.isNew() && offered != nil {
		return offered, nil
	}
	serving := keep(f.Generation, Worker.Serves)
	if len(serving) == 0 && partner != nil { // a draining worker still takes a request that is under way
		serving = keep(f.Generation, func(w Worker) bool { return w.State == Draining })
	}
	switch {
	case len(serving) == 0:
		return nil, noGeneration(f)
	case c.Begun():
		return c.successors(serving)
	case partner == nil:
		return c.best(serving), nil
	}
	fitting := keep(serving, partner.Fits)
	if len(fitting) == 0 {
		return nil, fmt.Errorf("no generation worker has the fingerprint of the context worker at %s (%s)", partner.Address, fingerprints(serving))
	}
	return prefer(c.best(fitting), func(w Worker) bool { return w.Address != partner.Address }), nil
}

// successors never offers other weights, which would finish the answer as another model.
func (c *Course) successors(serving []Worker) ([]Worker, error) {
	equal := keep(serving, func(w Worker) bool { return w.Repeatable && w.Fingerprint == c.author.Fingerprint })
	if len(equal) == 0 {
		return nil, fmt.Errorf("no generation worker is left with the fingerprint %s, under which the answer began (%s)",
			short(c.author.Fingerprint), fingerprints(serving))
	}
	return prefer(c.best(equal), c.SameBits), nil
}

// best shuns the workers that have failed this request, and then the doubtful, while another is left.
func (c *Course) best(workers []Worker) []Worker {
	return prefer(prefer(workers, c.untried), func(w Worker) bool { return w.State == Ready })
}

func isRepeatable(w Worker) bool { return w.Repeatable }

// keep shares workers' memory if it keeps them all, as it nearly always does.
func keep(workers []Worker, wanted func(Worker) bool) []Worker {
	unwanted := func(w Worker) bool { return !wanted(w) }
	if !slices.ContainsFunc(workers, unwanted) {
		return workers
	}
	return slices.DeleteFunc(slices.Clone(workers), unwanted)
}

func prefer(workers []Worker, wanted func(Worker) bool) []Worker {
	if kept := keep(workers, wanted); len(kept) > 0 {
		return kept
	}
	return workers
}

func noGeneration(f Fleet) error {
	if len(f.Generation) == 0 {
		return errors.New("there is no generation worker: start one")
	}
	return fmt.Errorf("no generation worker is ready (%s)", describe(f.Generation, func(w Worker) string { return "is " + string(w.State) }))
}

func fingerprints(workers []Worker) string {
	return describe(workers, func(w Worker) string { return "has " + short(w.Fingerprint) })
}

func short(fingerprint string) string { return fingerprint[:min(len(fingerprint), 12)] }

func describe(workers []Worker, what func(Worker) string) string {
	const mostNamed = 8
	var parts []string
	for _, w := range workers[:min(len(workers), mostNamed)] {
		parts = append(parts, w.Address+" "+what(w))
	}
	if len(workers) > mostNamed {
		parts = append(parts, fmt.Sprintf("and %d more", len(workers)-mostNamed))
	}
	return strings.Join(parts, ", ")
}
