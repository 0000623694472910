package discovery

import (
	"context"
	"log/slog"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"baton/internal/api"
)

const (
	// storeTimeout bounds one call to a store.
	storeTimeout = 3 * time.Second
	// retryInterval is the pause after a call that failed.
	retryInterval = 500 * time.Millisecond
)

// A monitor counts what goes wrong with one store, and logs each trouble once.
// It belongs to the goroutine that talks to that store.
type monitor struct {
	log              *slog.Logger
	skipped, failure prometheus.Counter

	failing bool
	refused map[string]string // the last listing's bad records
}

func newMonitor(o Options) *monitor {
	m := &monitor{
		log: o.Log,
		skipped: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "baton_discovery_skipped_records_total", Help: "Registration records that were malformed or foreign.",
		}),
		failure: prometheus.NewCounter(prometheus.CounterOpts{
			Name: "baton_discovery_errors_total", Help: "Calls to the discovery store that failed.",
		}),
	}
	o.Metrics.MustRegister(m.skipped, m.failure)
	return m
}

// another returns a monitor with the same counters, for another store.
func (m *monitor) another() *monitor {
	return &monitor{log: m.log, skipped: m.skipped, failure: m.failure}
}

// note takes the outcome of a call to the store. Once ctx has ended, a failure means nothing.
func (m *monitor) note(ctx context.Context, store string, err error) {
	switch {
	case ctx.Err() != nil:
		return
	case err != nil:
		m.failure.Inc()
		if !m.failing {
			m.log.Warn("the discovery store cannot be used; known workers go on serving, and it will be tried again", "store", store, "error", err)
		}
	case m.failing:
		m.log.Info("the discovery store is back", "store", store)
	}
	m.failing = err != nil
}

// skip takes why each bad record of a listing is bad, by key. Values are not
// shown, since a foreign one may be a secret.
func (m *monitor) skip(reasons map[string]string) {
	for key, reason := range reasons {
		if m.refused[key] != reason {
			m.skipped.Inc()
			m.log.Warn("skipped a registration record", "key", api.Excerpt(key, maxKeyBytes), "reason", reason)
		}
	}
	m.refused = reasons
}
