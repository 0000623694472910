package router

import (
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"baton/internal/router/admission"
	"baton/internal/router/failover"
	"baton/internal/router/placement"
)

// Label values, beside codeNoWorker and those of packages admission and failover.
const (
	reasonDraining, reasonDeaths = "draining", "deaths"
	equalBits, otherBits         = "equal", "different"
)

// fleetMetrics count admission and failover.
type fleetMetrics struct {
	turnedAway, failovers, resumes, abandoned *prometheus.CounterVec
	queueWait, resumeGap                      prometheus.Observer
}

func (m *metrics) addFleet(r *router) {
	m.turnedAway = m.counters("baton_router_refused_total", "Requests that were turned away before any work.", "reason",
		string(admission.QueueFull), string(admission.Displaced), string(admission.Shed), string(admission.Waited), codeNoWorker, reasonDraining)
	m.queueWait = m.histogram("baton_router_queue_wait_seconds", "Time in the router's queue, of requests that were let in.", shortBuckets)
	m.failovers = m.counters("baton_router_failovers_total", "Calls that failed and were followed by another attempt.", "cause",
		string(failover.Died), string(failover.Broke), string(failover.Left), string(failover.Busy), string(failover.Erred))
	m.resumes = m.counters("baton_router_resumes_total", "Streams that went on on another worker, by how its kernel set and numerics compare with the first's.",
		"numerics", equalBits, otherBits)
	m.resumeGap = m.histogram("baton_router_resume_seconds", "From the failure of a stream's worker to the next event.", shortBuckets)
	m.abandoned = m.counters("baton_router_abandoned_total", "Requests that failover gave up.", "reason", reasonDeaths, codeNoWorker)

	m.gauge("baton_router_active_requests", "Requests in progress, queued ones included.", r.live.count)
	m.gauge("baton_router_queued_requests", "Requests in the router's queue.", func() int { return r.gate.Load().Queued })
	m.gauge("baton_router_admitted_requests", "Requests that are with the workers.", func() int { return r.gate.Load().Active })
	m.gauge("baton_router_admission_limit", "How many requests may be with the workers; 0 is any number.", func() int { return r.gate.Load().Limits.Active })
	m.registry.MustRegister(workerSeries{r.view})
}

func (m *metrics) countResume(sameBits bool, gap time.Duration) {
	numerics := otherBits
	if sameBits {
		numerics = equalBits
	}
	m.resumes.WithLabelValues(numerics).Inc()
	m.resumeGap.Observe(gap.Seconds())
}

func (m *metrics) gauge(name, help string, read func() int) {
	m.registry.MustRegister(prometheus.NewGaugeFunc(prometheus.GaugeOpts{Name: name, Help: help}, func() float64 { return float64(read()) }))
}

// workerSeries is a collector with series only for the workers of the moment.
type workerSeries struct{ view func() *view }

var (
	workersSeries = prometheus.NewDesc("baton_router_workers", "Workers that take new work.", []string{"role"}, nil)
	upSeries      = prometheus.NewDesc("baton_router_worker_up", "1 if a worker takes new work.", []string{"role", "worker"}, nil)
	offsetSeries  = prometheus.NewDesc("baton_router_clock_offset_seconds", "How far a worker's steady clock is ahead of the router's.", []string{"role", "worker"}, nil)
)

func (workerSeries) Describe(to chan<- *prometheus.Desc) {
	to <- workersSeries
	to <- upSeries
	to <- offsetSeries
}

func (s workerSeries) Collect(to chan<- prometheus.Metric) {
	v := s.view()
	for _, role := range []placement.Role{placement.Context, placement.Generation} {
		to <- prometheus.MustNewConstMetric(workersSeries, prometheus.GaugeValue, float64(countServing(v.inRole(role))), string(role))
		for _, w := range v.inRole(role) {
			var up, lead float64
			if w.Serves() {
				up = 1
			}
			if sample := v.at[w.Address].clock.Load(); sample != nil {
				lead = sample.lead
			}
			to <- prometheus.MustNewConstMetric(upSeries, prometheus.GaugeValue, up, string(role), w.Address)
			to <- prometheus.MustNewConstMetric(offsetSeries, prometheus.GaugeValue, lead, string(role), w.Address)
		}
	}
}
