package placement

import (
	"github.com/prometheus/client_golang/prometheus"

	"baton/internal/router/kvevents"
	"baton/internal/router/policy"
)

type metrics struct {
	placer                      *Placer
	requests, blocks            *prometheus.Desc
	resyncs, misplaced, replays *prometheus.CounterVec
}

// counters count the faults in one worker's events.
type counters struct{ gaps, restarts, undecodable, replays, repeated, reordered prometheus.Counter }

func newMetrics(p *Placer) *metrics {
	m := &metrics{
		placer:   p,
		requests: prometheus.NewDesc("baton_router_worker_requests", "Calls in progress on a worker.", []string{"role", "worker"}, nil),
		blocks:   prometheus.NewDesc("baton_router_kv_blocks", "Blocks that a worker is believed to have cached.", []string{"worker"}, nil),
		resyncs: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "baton_router_kv_resyncs_total", Help: "Times that the picture of a worker's cache had to be rebuilt.",
		}, []string{"cause", "worker"}),
		misplaced: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "baton_router_kv_misplaced_events_total", Help: "KV events that came again, or after a later one.",
		}, []string{"kind", "worker"}),
		replays: prometheus.NewCounterVec(prometheus.CounterOpts{
			Name: "baton_router_kv_replays_total", Help: "Gaps in a worker's KV events that a replay filled.",
		}, []string{"worker"}),
	}
	p.options.Metrics.MustRegister(m, m.resyncs, m.misplaced, m.replays)
	return m
}

// Describe implements prometheus.Collector.
func (m *metrics) Describe(to chan<- *prometheus.Desc) {
	to <- m.requests
	to <- m.blocks
}

// Collect implements prometheus.Collector. It has series only for the workers of the moment.
func (m *metrics) Collect(to chan<- prometheus.Metric) {
	for _, g := range []*group{m.placer.context, m.placer.generation} {
		for address, count := range g.requests() {
			to <- prometheus.MustNewConstMetric(m.requests, prometheus.GaugeValue, float64(count), string(g.role), address)
		}
	}
	for address, t := range m.placer.following() {
		if !t.interest().caches {
			continue
		}
		blocks := 0
		for _, c := range t.caches() {
			blocks += c.len()
		}
		to <- prometheus.MustNewConstMetric(m.blocks, prometheus.GaugeValue, float64(blocks), address)
	}
}

func (m *metrics) countersOf(address string) counters {
	return counters{
		gaps:        m.resyncs.WithLabelValues("gap", address),
		restarts:    m.resyncs.WithLabelValues("restart", address),
		undecodable: m.resyncs.WithLabelValues("undecodable", address),
		replays:     m.replays.WithLabelValues(address),
		repeated:    m.misplaced.WithLabelValues("repeated", address),
		reordered:   m.misplaced.WithLabelValues("reordered", address),
	}
}

func (m *metrics) forget(address string) {
	m.resyncs.DeletePartialMatch(prometheus.Labels{"worker": address})
	m.misplaced.DeletePartialMatch(prometheus.Labels{"worker": address})
	m.replays.DeleteLabelValues(address)
}

func (c counters) countFault(fault kvevents.Fault) {
	switch fault {
	case kvevents.Repeat:
		c.repeated.Inc()
	case kvevents.FilledGap:
		c.replays.Inc()
	case kvevents.Gap:
		c.gaps.Inc()
	case kvevents.Restart:
		c.restarts.Inc()
	case kvevents.Undecodable:
		c.undecodable.Inc()
	}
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
