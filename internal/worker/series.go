package worker

import (
	"cmp"
	"slices"
	"strconv"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"baton/internal/api"
	"baton/internal/config"
	"baton/internal/engine"
	"baton/internal/telemetry"
	"baton/internal/transfer"
)

// TensorRT-LLM's buckets.
var (
	shortBuckets   = []float64{0.001, 0.005, 0.01, 0.02, 0.04, 0.06, 0.08, 0.1, 0.25, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80, 160, 640, 2560}
	requestBuckets = []float64{0.3, 0.5, 0.8, 1, 1.5, 2, 2.5, 5, 10, 15, 20, 30, 40, 50, 60, 120, 240, 480, 960, 1920, 7680}
	tokenBuckets   = []float64{0.01, 0.025, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.75, 1, 2.5, 5, 7.5, 10, 20, 40, 80}
	prefillBuckets = []float64{0.001, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 20, 40, 80, 160, 640, 2560}
	cachedBuckets  = []float64{0, 64, 128, 256, 512, 1024, 2048, 4096, 8192}
)

// stageBuckets start lower, since a hand-over takes well under a millisecond.
var stageBuckets = append([]float64{0.0001, 0.00025, 0.0005}, prefillBuckets...)

// requestSeries are the series that handlers add to. The rest are read from the engine at each scrape.
type requestSeries struct {
	registry *prometheus.Registry

	successes, failures *prometheus.CounterVec
	generated           prometheus.Counter
	sentBytes           *prometheus.CounterVec

	e2e, firstToken, perToken, queue, prefill, decode, inference prometheus.Histogram
	cached, hold                                                 prometheus.Histogram
	stages, transfer, speed                                      *prometheus.HistogramVec
}

func modelLabels(cfg config.Worker) prometheus.Labels {
	return prometheus.Labels{"model_name": strings.ToValidUTF8(cfg.ServedName(), "\uFFFD"), "engine_type": "baton"}
}

func newRequestSeries(cfg config.Worker) *requestSeries {
	s := &requestSeries{registry: api.NewRegistry()}
	s.addTensorRTSeries(promauto.With(prometheus.WrapRegistererWith(modelLabels(cfg), s.registry)), cfg.Histograms)
	s.addOwnSeries(promauto.With(s.registry))
	return s
}

func (s *requestSeries) addTensorRTSeries(add promauto.Factory, asked config.Histograms) {
	histogram := func(name, help string, buckets, own []float64) prometheus.Histogram {
		if buckets == nil {
			buckets = own
		}
		return add.NewHistogram(prometheus.HistogramOpts{Name: name, Help: help, Buckets: buckets})
	}
	s.e2e = histogram("trtllm_e2e_request_latency_seconds", "From arrival in the engine to the last token.", asked.E2E, requestBuckets)
	s.firstToken = histogram("trtllm_time_to_first_token_seconds", "From arrival in the engine to the first token.", asked.FirstToken, shortBuckets)
	s.perToken = histogram("trtllm_time_per_output_token_seconds", "A request's mean time between tokens.", asked.PerToken, tokenBuckets)
	s.queue = histogram("trtllm_request_queue_time_seconds", "From arrival in the engine to first scheduled.", asked.Queue, requestBuckets)
	s.prefill = histogram("trtllm_request_prefill_time_seconds", "From first scheduled to the first token.", asked.Prefill, prefillBuckets)
	s.decode = histogram("trtllm_request_decode_time_seconds", "From the first token to the last.", asked.Decode, requestBuckets)
	s.inference = histogram("trtllm_request_inference_time_seconds", "From first scheduled to the last token.", asked.Inference, requestBuckets)
	s.cached = histogram("trtllm_prompt_cached_tokens_per_request", "A prompt's tokens that were found in the cache.", nil, cachedBuckets)

	s.generated = add.NewCounter(prometheus.CounterOpts{Name: "trtllm_generation_tokens_total", Help: "Tokens that became part of a choice."})
	s.successes = add.NewCounterVec(prometheus.CounterOpts{Name: "trtllm_request_success_total", Help: "Prompts answered."}, []string{"finished_reason"})
	s.failures = add.NewCounterVec(prometheus.CounterOpts{Name: "trtllm_request_error_total", Help: "Requests that failed."}, []string{"http_code"})
	for _, reason := range []string{api.FinishStop, api.FinishLength} {
		s.successes.WithLabelValues(reason)
	}
	for _, code := range []string{"400", "500"} {
		s.failures.WithLabelValues(code)
	}
}

func (s *requestSeries) addOwnSeries(add promauto.Factory) {
	byTransport := []string{"transport"}
	s.stages = add.NewHistogramVec(prometheus.HistogramOpts{
		Name: "baton_worker_stage_seconds", Help: "The parts of a request's time to its first byte on this worker.", Buckets: stageBuckets,
	}, []string{"stage"})
	s.hold = add.NewHistogram(prometheus.HistogramOpts{
		Name: "baton_kv_hold_seconds", Help: "How long holds that were fetched had pinned their blocks.", Buckets: stageBuckets,
	})
	s.transfer = add.NewHistogramVec(prometheus.HistogramOpts{
		Name: "baton_kv_transfer_seconds", Help: "From having room for a prompt's KV to having the KV.", Buckets: stageBuckets,
	}, byTransport)
	s.speed = add.NewHistogramVec(prometheus.HistogramOpts{
		Name: "baton_kv_transfer_bytes_per_second", Help: "The speed of transfers that moved bytes.", Buckets: prometheus.ExponentialBuckets(1e6, 2, 18),
	}, byTransport)
	s.sentBytes = add.NewCounterVec(prometheus.CounterOpts{Name: "baton_kv_sent_bytes_total", Help: "KV given to other workers."}, byTransport)
	for _, transport := range transports {
		s.sentBytes.WithLabelValues(transport)
	}
	s.transfer.WithLabelValues(transfer.TCP)
	s.speed.WithLabelValues(transfer.TCP)
}

// finished counts a prompt once, under its first choice's reason.
func (s *requestSeries) finished(t telemetry.Timeline, choices []*choice) {
	between := func(h prometheus.Histogram, from, to time.Time) { h.Observe(to.Sub(from).Seconds()) }
	s.successes.WithLabelValues(choices[0].finish).Inc()
	s.cached.Observe(float64(t.CachedTokens))
	between(s.e2e, t.Arrival, t.LastToken)
	between(s.firstToken, t.Arrival, t.FirstToken)
	between(s.queue, t.Arrival, t.FirstScheduled)
	between(s.prefill, t.FirstScheduled, t.FirstToken)
	between(s.decode, t.FirstToken, t.LastToken)
	between(s.inference, t.FirstScheduled, t.LastToken)
	longest := slices.MaxFunc(choices, func(a, b *choice) int { return cmp.Compare(a.tokens, b.tokens) })
	if gaps := min(longest.tokens, t.OutputTokens) - 1; gaps > 0 {
		s.perToken.Observe(t.LastToken.Sub(t.FirstToken).Seconds() / float64(gaps))
	}
}

// fetched counts a prompt's hand-over, if it had one that succeeded.
func (s *requestSeries) fetched(t telemetry.Timeline, stream *engine.Stream) {
	transport, _ := stream.Fetched()
	if transport == "" {
		return
	}
	took := max(t.TransferEnd.Sub(t.TransferStart), time.Nanosecond).Seconds()
	s.transfer.WithLabelValues(transport).Observe(took)
	if t.KVBytes > 0 {
		s.speed.WithLabelValues(transport).Observe(float64(t.KVBytes) / took)
	}
}

func (s *requestSeries) sent(moved transfer.Moved) {
	for transport, bytes := range moved {
		s.sentBytes.WithLabelValues(transport).Add(float64(bytes))
	}
}

func (s *requestSeries) passed(stages telemetry.Breakdown) {
	for stage, milliseconds := range stages {
		s.stages.WithLabelValues(string(stage)).Observe(milliseconds / 1000)
	}
}

// failed does not count a client that hung up.
func (s *requestSeries) failed(status int) {
	if status != api.StatusClientGone {
		s.failures.WithLabelValues(strconv.Itoa(status)).Inc()
	}
}
