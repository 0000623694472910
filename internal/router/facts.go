package router

import (
	"net/http"
	"strconv"

	"baton/internal/api"
	"baton/internal/idle"
	"baton/internal/router/failover"
)

// facts are what a worker's responses, or the lack of them, have shown.
type facts struct {
	state              failover.State
	isBaton, isForeign bool // neither until it has answered

	// Only Baton's workers tell the rest.
	epoch, role           string
	fingerprint, numerics string
	language              string
	vocabulary, batchSize int
}

func (w *worker) current() facts {
	w.mu.Lock()
	defer w.mu.Unlock()
	return w.facts
}

func (w *worker) update(change func(*facts)) {
	w.mu.Lock()
	before := w.facts
	change(&w.facts)
	after := w.facts
	w.mu.Unlock()
	if before.epoch != "" && after.epoch != before.epoch {
		w.forget()
		idle.Wake(w.restarted)
	}
	if after != before {
		w.changed()
	}
}

func (w *worker) setState(state failover.State) { w.update(func(f *facts) { f.state = state }) }

// heard learns from the head of any response. A head may be as old as its request, so
// only a probe's may make a worker ready, or change its role.
func (w *worker) heard(response *http.Response, status api.Status) {
	w.update(func(f *facts) {
		f.identify(response, status)
		if status.Draining {
			f.state = failover.Draining
		} else if response.StatusCode == http.StatusServiceUnavailable {
			f.state = failover.Down
		}
	})
}

func (f *facts) identify(response *http.Response, status api.Status) {
	isBaton := response.Header.Get(api.WorkerHeader) != ""
	if status.Epoch == "" && response.StatusCode >= http.StatusInternalServerError {
		return // from a worker that is loading, or a proxy in front of one that has gone
	}
	if status.Epoch != f.epoch {
		*f = facts{state: f.state, epoch: status.Epoch, role: status.Role, fingerprint: status.Fingerprint, numerics: numericsOf(status)}
	}
	f.isBaton, f.isForeign, f.language = isBaton, !isBaton, response.Header.Get(api.LanguageHeader)
	f.vocabulary, _ = strconv.Atoi(response.Header.Get(api.VocabularyHeader)) // 0 if it does not say
}

func (f facts) snapshot(address string) failover.Worker {
	return failover.Worker{Address: address, State: f.state, Repeatable: f.isBaton, Fingerprint: f.fingerprint, Numerics: f.numerics}
}

func numericsOf(status api.Status) string { return status.Kernels + " " + status.Numerics }
