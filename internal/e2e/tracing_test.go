package e2e

import (
	"context"
	"encoding/hex"
	"io"
	"net"
	"net/http"
	"net/http/httptest"
	"slices"
	"strings"
	"sync"
	"testing"

	collectorpb "go.opentelemetry.io/proto/otlp/collector/trace/v1"
	tracepb "go.opentelemetry.io/proto/otlp/trace/v1"
	"google.golang.org/grpc"
	"google.golang.org/protobuf/proto"

	"baton/internal/testmodel"
)

// simulatedCollector keeps the spans that it is sent, over either protocol.
type simulatedCollector struct {
	collectorpb.UnimplementedTraceServiceServer
	mu    sync.Mutex
	spans []*tracepb.Span
}

func (c *simulatedCollector) Export(_ context.Context, batch *collectorpb.ExportTraceServiceRequest) (*collectorpb.ExportTraceServiceResponse, error) {
	c.mu.Lock()
	defer c.mu.Unlock()
	for _, process := range batch.ResourceSpans {
		for _, scope := range process.ScopeSpans {
			c.spans = append(c.spans, scope.Spans...)
		}
	}
	return &collectorpb.ExportTraceServiceResponse{}, nil
}

func (c *simulatedCollector) ServeHTTP(w http.ResponseWriter, r *http.Request) {
	var batch collectorpb.ExportTraceServiceRequest
	if body, err := io.ReadAll(r.Body); err != nil || r.URL.Path != "/v1/traces" || proto.Unmarshal(body, &batch) != nil {
		w.WriteHeader(http.StatusBadRequest)
		return
	}
	_, _ = c.Export(r.Context(), &batch)
}

func (c *simulatedCollector) childrenOf(parent string) []*tracepb.Span {
	c.mu.Lock()
	defer c.mu.Unlock()
	return slices.DeleteFunc(slices.Clone(c.spans), func(s *tracepb.Span) bool { return hex.EncodeToString(s.ParentSpanId) != parent })
}

func listenOnLoopback(t *testing.T) net.Listener {
	listener, err := net.Listen("tcp", "127.0.0.1:0")
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { _ = listener.Close() })
	return listener
}

func startTraced(t *testing.T, endpoint string) cluster {
	t.Setenv("OTEL_BSP_SCHEDULE_DELAY", "10")
	model, yaml := testmodel.Dir(t, "llama"), "otlp_traces_endpoint: "+endpoint
	c := cluster{t: t, context: startWorker(t, model, yaml), generation: startWorker(t, model, yaml)}
	c.router = startRouter(t, []string{c.context.address()}, []string{c.generation.address()}, routerYAML{top: "otlp_config:\n  " + yaml})
	return c
}

func TestOneTraceSpansTheClientTheRouterAndBothWorkers(t *testing.T) {
	const traceID, clientSpan = "0123456789abcdef0123456789abcdef", "fedcba9876543210"
	for protocol, serve := range map[string]func(*testing.T, *simulatedCollector) string{
		"": func(t *testing.T, collector *simulatedCollector) string {
			listener, service := listenOnLoopback(t), grpc.NewServer()
			collectorpb.RegisterTraceServiceServer(service, collector)
			go func() { _ = service.Serve(listener) }()
			t.Cleanup(service.Stop)
			return "grpc://" + listener.Addr().String()
		},
		"http/protobuf": func(t *testing.T, collector *simulatedCollector) string {
			service := httptest.NewServer(collector)
			t.Cleanup(service.Close)
			return service.URL
		},
	} {
		t.Run("protocol="+protocol, func(t *testing.T) {
			t.Setenv("OTEL_EXPORTER_OTLP_TRACES_PROTOCOL", protocol)
			collector := &simulatedCollector{}
			c := startTraced(t, serve(t, collector))
			client := c.router.withHeader(http.Header{"Traceparent": {"00-" + traceID + "-" + clientSpan + "-01"}})
			record := client.observe(chat("a secret").with(request{"max_tokens": 3, "ignore_eos": true})).records[0]
			for _, s := range []server{c.router, c.context, c.generation} {
				s.process.Stop()
			}
			roots := collector.childrenOf(clientSpan)
			if len(roots) != 1 || record.TraceID != traceID {
				t.Fatalf("the client's span has the children %v, and the record is %+v", roots, record)
			}
			workers, stages := 0, map[string]bool{} // a stage may come in several stretches
			for _, span := range collector.childrenOf(hex.EncodeToString(roots[0].SpanId)) {
				if span.Kind != tracepb.Span_SPAN_KIND_SERVER {
					stages[span.Name] = true
				} else if len(collector.childrenOf(hex.EncodeToString(span.SpanId))) > 0 && strings.Contains(span.String(), record.ID) {
					workers++
				}
			}
			if workers != 2 || len(stages) != len(record.Stages) {
				t.Errorf("the router's span has %d of workers and %d of stages, want 2 and %d", workers, len(stages), len(record.Stages))
			}
			for _, span := range collector.spans {
				if hex.EncodeToString(span.TraceId) != traceID || strings.Contains(span.String(), "secret") {
					t.Errorf("a span is of another trace, or has the prompt: %v", span)
				}
			}
		})
	}
}

// An export to this collector would wait 10 s for an answer, so requests that waited with it would outlast the test.
func TestASilentCollectorHoldsNothingUp(t *testing.T) {
	c := startTraced(t, "grpc://"+listenOnLoopback(t).Addr().String())
	ctx, cancel := context.WithTimeout(t.Context(), patience)
	defer cancel()
	for seed := range 20 {
		if _, err := c.router.read(ctx, randomPrompt(seed, 10).with(request{"max_tokens": 2})); err != nil {
			t.Fatal(err)
		}
	}
	c.router.process.Stop()
}
