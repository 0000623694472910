package engine

import "testing"

func TestIterationsShowAPauseAndCountEachPromptOnce(t *testing.T) {
	n, step := manual(t, setup{adjust: func(o *Options) { o.MaxCacheTokens, o.KeptIterations, o.IterationRequests = 192, 2, true }})
	for seed := range uint64(2) {
		defer n.submit(t, request(seed, 20, 150)).Close()
	}
	for n.Stats().Preemptions == 0 {
		step()
	}
	steps := n.Stats().Steps
	if oldest, _ := n.Iteration(1); oldest.Steps != steps-1 || oldest.Batch != (Batch{GenerationSequences: 2}) {
		t.Errorf("before step %d: %+v", steps, oldest)
	}
	latest, _ := n.Iteration(steps)
	if latest.Paused != 1 || latest.Batch.Sequences() != 1 || len(latest.Requests) != 2 {
		t.Errorf("at the pause: %+v", latest)
	}
	for _, r := range latest.Requests {
		if younger := r.ID == 2; r.Paused != younger || r.Scheduled == younger {
			t.Errorf("at the pause: %+v", r)
		}
	}
	for n.Stats().Finished < 2 {
		step()
	}
	if s := n.Stats(); s.Started != 2 || s.PromptTokens != 40 || s.Taken.Missed != 2 || s.Taken.Reused != 0 || s.GeneratedTokens != 300 || s.Paused != 0 {
		t.Errorf("in the end: %+v", s)
	}
}

func TestRequestStatesAreBounded(t *testing.T) {
	const steps = keptStates/queuedPerStep + 1
	n, step := manual(t, setup{adjust: func(o *Options) { o.MaxBatchSize, o.KeptIterations, o.IterationRequests = 1, steps, true }})
	for range 2 * queuedPerStep {
		defer n.submit(t, request(0, 1, 2*steps)).Close()
	}
	for range steps {
		step()
	}
	oldest, _ := n.Iteration(1)
	latest, _ := n.Iteration(steps)
	if oldest.Steps != 1 || len(oldest.Requests) != 0 || len(latest.Requests) != 1+queuedPerStep {
		t.Errorf("step %d lists %d requests, and the latest %d", oldest.Steps, len(oldest.Requests), len(latest.Requests))
	}
}
