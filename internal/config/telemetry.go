package config

import (
	"net/url"
	"slices"
	"strings"
)

// OTLP says where the router sends its spans.
type OTLP struct {
	// TracesEndpoint is the URL of an OpenTelemetry collector.
	TracesEndpoint string `yaml:"otlp_traces_endpoint"`
}

// Histograms replaces the upper bounds, in seconds, of a worker's time histograms.
type Histograms struct {
	// E2E is for trtllm_e2e_request_latency_seconds.
	E2E Buckets `yaml:"e2e_request_latency_buckets"`
	// FirstToken is for trtllm_time_to_first_token_seconds.
	FirstToken Buckets `yaml:"time_to_first_token_buckets"`
	// PerToken is for trtllm_time_per_output_token_seconds.
	PerToken Buckets `yaml:"time_per_output_token_buckets"`
	// Queue is for trtllm_request_queue_time_seconds.
	Queue Buckets `yaml:"request_queue_time_buckets"`
	// Prefill is for trtllm_request_prefill_time_seconds.
	Prefill Buckets `yaml:"request_prefill_time_buckets"`
	// Decode is for trtllm_request_decode_time_seconds.
	Decode Buckets `yaml:"request_decode_time_buckets"`
	// Inference is for trtllm_request_inference_time_seconds.
	Inference Buckets `yaml:"request_inference_time_buckets"`
}

// Buckets are rising upper bounds. Nil keeps a histogram's own.
type Buckets []float64

func (d *decoder) decodeBuckets(v *value, out *Buckets) {
	var bounds Buckets
	for _, item := range items(v) {
		bound, ok := parseNumber(item.text)
		if !ok || len(bounds) > 0 && bound <= bounds[len(bounds)-1] {
			d.invalid(item, "found %s, want numbers that rise: write a list such as [0.1, 0.5, 2]", item)
			return
		}
		bounds = append(bounds, bound)
	}
	if bounds == nil {
		d.invalid(v, "is empty: write a list such as [0.1, 0.5, 2], or leave it out")
	}
	*out = bounds
}

func (o *OTLP) check(d *decoder, v *value) { d.checkCollector(v, o.TracesEndpoint) }

func (d *decoder) checkCollector(parent *value, endpoint string) {
	if endpoint == "" || !strings.Contains(endpoint, "://") && isHostPort(endpoint) {
		return
	}
	if u, err := url.Parse(endpoint); err != nil || u.Hostname() == "" || !slices.Contains([]string{"http", "https", "grpc"}, u.Scheme) {
		written := parent.get("otlp_traces_endpoint")
		d.invalid(written, "%s is not a collector's address: write one such as grpc://localhost:4317", written)
	}
}

// ReturnsPerfMetrics reports whether any option asks for per-request metrics.
func (w Worker) ReturnsPerfMetrics() bool {
	return w.ReturnPerfMetrics || w.PerfMetricsOutputDir != "" || w.TransferTimesDir != ""
}

// ReturnsPerfMetrics reports whether any option asks for per-request metrics.
func (c Disagg) ReturnsPerfMetrics() bool { return c.ReturnPerfMetrics || c.PerfMetricsOutputDir != "" }
