package router

import (
	"context"
	"net/http"

	"github.com/prometheus/client_golang/prometheus"

	"baton/internal/api"
)

// metrics has TensorRT-LLM's names, but for those that begin with baton_.
type metrics struct {
	registry *prometheus.Registry

	requests, streamed, unstreamed, responses prometheus.Counter
	invalid, refused, failed                  prometheus.Counter
}

// callCounters count the calls to the workers of one role.
type callCounters struct{ begun, failed, retried, ended prometheus.Counter }

func newMetrics(activeRequests func() float64) *metrics {
	m := &metrics{registry: api.NewRegistry()}
	m.requests = m.counter("total_requests_total", "Requests that passed the router's checks.")
	m.streamed = m.counter("stream_requests_total", "Streamed requests that passed the router's checks.")
	m.unstreamed = m.counter("nonstream_requests_total", "Unstreamed requests that passed the router's checks.")
	m.responses = m.counter("total_responses_total", "Answers begun.")
	m.invalid = m.counter("validation_exceptions_total", "Requests that the router refused.")
	m.refused = m.counter("http_exceptions_total", "Requests that a worker refused.")
	m.failed = m.counter("internal_errors_total", "Requests that failed through no fault of the client.")
	m.registry.MustRegister(prometheus.NewGaugeFunc(
		prometheus.GaugeOpts{Name: "baton_router_active_requests", Help: "Requests in progress."}, activeRequests))
	return m
}

func (m *metrics) counter(name, help string) prometheus.Counter {
	counter := prometheus.NewCounter(prometheus.CounterOpts{Name: name, Help: help})
	m.registry.MustRegister(counter)
	return counter
}

func (m *metrics) callCounters(prefix, role string) *callCounters {
	return &callCounters{
		begun:   m.counter(prefix+"_total_requests_total", "Calls to "+role+" workers."),
		failed:  m.counter(prefix+"_error_requests_total", "Calls to "+role+" workers that were refused or failed."),
		retried: m.counter(prefix+"_retry_requests_total", "Calls to "+role+" workers that failed and were tried again."),
		ended:   m.counter(prefix+"_completed_requests_total", "Calls to "+role+" workers that have ended, in any way."),
	}
}

func (m *metrics) countRequest(streamed bool) {
	m.requests.Inc()
	if streamed {
		m.streamed.Inc()
	} else {
		m.unstreamed.Inc()
	}
}

func (m *metrics) countFailure(e *api.Error) {
	switch {
	case e.Status >= http.StatusInternalServerError:
		m.failed.Inc()
	case e.Status != api.StatusClientGone:
		m.refused.Inc()
	}
}

func (c *callCounters) countEnd(ctx context.Context, err error) {
	if err != nil && api.AsError(ctx, err).Status != api.StatusClientGone {
		c.failed.Inc()
	}
	c.ended.Inc()
}
