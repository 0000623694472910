package router

import (
	"context"
	"net/http"
	"time"

	"github.com/prometheus/client_golang/prometheus"

	"baton/internal/api"
	"baton/internal/router/placement"
	"baton/internal/telemetry"
)

// TensorRT-LLM's buckets, in seconds, and finer ones for stages, most of which take under a millisecond.
var (
	shortBuckets = []float64{0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80, 160, 640, 2560}
	longBuckets  = []float64{0.1, 0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920}
	stageBuckets = []float64{0.0001, 0.00025, 0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 25, 60, 180}
)

// metrics has TensorRT-LLM's names, but for those that begin with baton_.
type metrics struct {
	registry *prometheus.Registry
	calls    map[placement.Role]*callCounters
	fleetMetrics

	requests, streamed, unstreamed, responses prometheus.Counter
	invalid, refused, failed                  prometheus.Counter
	uncollected                               prometheus.Counter
	queue, ttft                               prometheus.Observer
	stages                                    *prometheus.HistogramVec
	flows                                     *prometheus.CounterVec

	predictedTokens, actualTokens prometheus.Counter
	predictions                   *prometheus.CounterVec
}

// callCounters count the calls to the workers of one role.
type callCounters struct {
	prefix                         string // ctx or gen
	begun, failed, retried, ended  prometheus.Counter
	firstToken, perToken, complete prometheus.Observer
}

func newMetrics() *metrics {
	m := &metrics{registry: api.NewRegistry()}
	m.requests = m.counter("total_requests_total", "Requests that passed the router's checks.")
	m.streamed = m.counter("stream_requests_total", "Streamed requests that passed the router's checks.")
	m.unstreamed = m.counter("nonstream_requests_total", "Unstreamed requests that passed the router's checks.")
	m.responses = m.counter("total_responses_total", "Answers begun.")
	m.invalid = m.counter("validation_exceptions_total", "Requests that the router refused.")
	m.refused = m.counter("http_exceptions_total", "Requests that a worker refused.")
	m.failed = m.counter("internal_errors_total", "Requests that failed through no fault of the client.")
	m.calls = map[placement.Role]*callCounters{placement.Context: m.callCounters("ctx", "context"), placement.Generation: m.callCounters("gen", "generation")}
	m.queue = m.histogram("queue_latency_seconds", "From a request's arrival until it is checked and let in.", shortBuckets)
	m.uncollected = m.counter("baton_router_perf_metrics_failures_total", "Readings of the workers' /perf_metrics in which one was dead, slow or garbled.")
	m.addStages()
	m.predictedTokens = m.counter("baton_router_predicted_cached_tokens_total", "Prompt tokens that the router expected a worker to have cached.")
	m.actualTokens = m.counter("baton_router_actual_cached_tokens_total", "Prompt tokens that were cached, in the same calls.")
	m.predictions = m.counters("baton_router_cache_predictions_total", "Those calls, by how the expectation compared.", "outcome", "right", "over", "under")
	return m
}

func (m *metrics) addStages() {
	m.ttft = m.histogram("baton_router_ttft_seconds", "Time to first token, of requests that got one.", shortBuckets)
	m.stages = prometheus.NewHistogramVec(prometheus.HistogramOpts{
		Name: "baton_router_stage_seconds", Help: "Each stage of the time to first token.", Buckets: stageBuckets,
	}, []string{"stage"})
	m.registry.MustRegister(m.stages)
	for _, stage := range telemetry.Stages {
		m.stages.WithLabelValues(string(stage))
	}
	m.flows = m.counters("baton_router_flows_total", "Prompts that got a first token, by the way they took.", "flow")
	for _, way := range telemetry.Flows {
		m.flows.WithLabelValues(string(way))
	}
}

func (m *metrics) watchDropped(dropped func() int64) {
	options := prometheus.CounterOpts{Name: "baton_router_perf_metrics_dropped_total", Help: "Entries that could not be written to the file."}
	m.registry.MustRegister(prometheus.NewCounterFunc(options, func() float64 { return float64(dropped()) }))
}

func (m *metrics) histogram(name, help string, buckets []float64) prometheus.Observer {
	histogram := prometheus.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
	m.registry.MustRegister(histogram)
	return histogram
}

// counters has a series at 0 for each of values.
func (m *metrics) counters(name, help, label string, values ...string) *prometheus.CounterVec {
	counters := prometheus.NewCounterVec(prometheus.CounterOpts{Name: name, Help: help}, []string{label})
	m.registry.MustRegister(counters)
	for _, value := range values {
		counters.WithLabelValues(value)
	}
	return counters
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

		prefix:     prefix,
		firstToken: m.histogram(prefix+"_first_token_latency_seconds", "From the start of a streamed call to a "+role+" worker to its first event.", shortBuckets),
		perToken:   m.histogram(prefix+"_per_token_latency_seconds", "Between the events of a streamed call to a "+role+" worker.", shortBuckets),
		complete:   m.histogram(prefix+"_complete_latency_seconds", "Whole calls to "+role+" workers that succeeded.", longBuckets),
	}
}

func (m *metrics) countRequest(streamed bool, queued time.Duration) {
	m.queue.Observe(queued.Seconds())
	m.requests.Inc()
	if streamed {
		m.streamed.Inc()
	} else {
		m.unstreamed.Inc()
	}
}

func (m *metrics) countAnswer(record telemetry.Request) {
	m.flows.WithLabelValues(string(record.Flow)).Inc()
	if record.HidesFirstToken() {
		return
	}
	// An unstreamed answer is decoded before its first byte, which says nothing of the first token.
	m.ttft.Observe((record.TTFT - record.Stages[telemetry.StageDecode]) / 1000)
	for stage, milliseconds := range record.Stages {
		m.stages.WithLabelValues(string(stage)).Observe(milliseconds / 1000)
	}
}

// countPrediction allows for a part of a block, which a worker may reuse but the router does not track.
func (m *metrics) countPrediction(predicted, actual, blockSize int) {
	m.predictedTokens.Add(float64(predicted))
	m.actualTokens.Add(float64(actual))
	outcome := "right"
	if predicted > actual {
		outcome = "over"
	} else if actual-predicted >= blockSize {
		outcome = "under"
	}
	m.predictions.WithLabelValues(outcome).Inc()
}

func (m *metrics) countFailure(e *api.Error) {
	switch {
	case e.Status >= http.StatusInternalServerError:
		m.failed.Inc()
	case e.Status != api.StatusClientGone:
		m.refused.Inc()
	}
}

func (c *callCounters) countEnd(ctx context.Context, err error, took time.Duration) {
	if err == nil {
		c.complete.Observe(took.Seconds())
	} else if api.AsError(ctx, err).Status != api.StatusClientGone {
		c.failed.Inc()
	}
	c.ended.Inc()
}
