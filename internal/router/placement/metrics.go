package placement

import (
	"github.com/prometheus/client_golang/prometheus"

	"baton/internal/router/policy"
)

type metrics struct {
	registerer         prometheus.Registerer
	resyncs, misplaced *prometheus.CounterVec
}

// counters count the faults in one worker's events.
type counters struct{ gaps, restarts, repeated, reordered prometheus.Counter }

func newMetrics(registerer prometheus.Registerer) *metrics {
	m := &metrics{
		registerer: registerer,
		resyncs: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "baton_router_kv_resyncs_total", Help: "Times that the picture of a worker's cache had to be rebuilt.",
		}, []string{"cause", "worker"}),
		misplaced: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "baton_router_kv_misplaced_events_total", Help: "KV events that came again, or after a later one.",
		}, []string{"kind", "worker"}),
	}
	registerer.MustRegister(m.resyncs, m.misplaced)
	return m
}

func (m *metrics) watchRequests(role Role, address string, requests func() int) {
	m.gauge("baton_router_worker_requests", "Calls in progress on a worker.", prometheus.Labels{"role": string(role), "worker": address}, requests)
}

func (m *metrics) watchCache(address string, blocks func() int) counters {
	m.gauge("baton_router_kv_blocks", "Blocks that a worker is believed to have cached.", prometheus.Labels{"worker": address}, blocks)
	return counters{
		gaps:      m.resyncs.WithLabelValues("gap", address),
		restarts:  m.resyncs.WithLabelValues("restart", address),
		repeated:  m.misplaced.WithLabelValues("repeated", address),
		reordered: m.misplaced.WithLabelValues("reordered", address),
	}
}

func (m *metrics) gauge(name, help string, labels prometheus.Labels, read func() int) {
	options := prometheus.GaugeOpts{Name: name, Help: help, ConstLabels: labels}
	m.registerer.MustRegister(prometheus.NewGaugeFunc(options, func() float64 { return float64(read()) }))
}

func (c counters) count(arrival policy.Arrival) {
	switch arrival {
	case policy.AfterGap:
		c.gaps.Inc()
	case policy.AfterRestart:
		c.restarts.Inc()
	case policy.Repeated:
		c.repeated.Inc()
	case policy.Late:
		c.reordered.Inc()
	}
}
