package config

import (
	"slices"
	"testing"
)

func TestTelemetryMistakes(t *testing.T) {
	for text, want := range map[string]string{
		"prometheus_metrics_config: {time_to_first_token_buckets: []}":       "is empty",
		"prometheus_metrics_config: {time_to_first_token_buckets: [1, 1]}":   "want numbers that rise",
		"prometheus_metrics_config: {time_to_first_token_buckets: [1, [2]]}": "found a list",
		"prometheus_metrics_config: {time_to_first_token_bucket: [1]}":       "time_to_first_token_buckets",
		"otlp_traces_endpoint: ftp://a":                                      "is not a collector's address",
		"max_stats_len: 0":                                                   "out of range",
	} {
		_, findings := LoadWorker(yamlFile(text))
		wantFindings(t, findings, Invalid, want)
	}
	_, findings := LoadWorker(yamlFile("enable_iter_req_stats: true"))
	wantFindings(t, findings, NoEffect, "without enable_iter_perf_stats")
}

func TestBucketsSurviveBeingWritten(t *testing.T) {
	data, err := Marshal(mustLoadWorker(t, "prometheus_metrics_config: {request_queue_time_buckets: [1e-7, '0.5', 2]}"))
	if got := mustLoadWorker(t, string(data)).Histograms.Queue; err != nil || !slices.Equal(got, Buckets{1e-7, 0.5, 2}) {
		t.Errorf("got %v, %v", got, err)
	}
}

func TestTransferTimesTurnTheMetricsOn(t *testing.T) {
	w := DefaultWorker()
	if findings := w.ReadEnvironment([]string{transferTimesVariable + "=times"}); findings != nil || w.TransferTimesDir != "times" || !w.ReturnsPerfMetrics() {
		t.Errorf("got %v and %+v", findings, w)
	}
}

func TestUpSharesTheRoutersTelemetry(t *testing.T) {
	c := mustLoad(t, LoadDeployment, `perf_metrics_max_requests: 5
otlp_config: {otlp_traces_endpoint: 'a:1'}
generation_servers: {perf_metrics_max_requests: 7, otlp_traces_endpoint: 'b:2'}`)
	context, generation := c.ContextServers.Worker, c.GenerationServers.Worker
	if !context.ReturnPerfMetrics || context.PerfMetricsMaxRequests != 5 || context.OTLPTracesEndpoint != "a:1" ||
		!generation.ReturnPerfMetrics || generation.PerfMetricsMaxRequests != 7 || generation.OTLPTracesEndpoint != "b:2" {
		t.Errorf("got %+v", c)
	}
	c = mustLoad(t, LoadDeployment, "return_perf_metrics: true\nperf_metrics_max_requests: 5", flagValue("otlp_traces_endpoint", "a:1"))
	if c.OTLP.TracesEndpoint != "a:1" || c.PerfMetricsMaxRequests != 5 || !c.ReturnPerfMetrics {
		t.Errorf("from a worker's file: got %+v", c)
	}
}
