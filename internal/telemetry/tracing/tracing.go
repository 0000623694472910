// Package tracing sends requests' timelines to an OpenTelemetry collector, and carries
// a trace from the client through the router to the workers. It takes no time of its
// own: every span is cut from times that the request has recorded.
package tracing

import (
	"cmp"
	"context"
	"fmt"
	"log/slog"
	"net/url"
	"os"
	"slices"
	"strings"
	"sync/atomic"
	"time"

	"go.opentelemetry.io/otel/attribute"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracegrpc"
	"go.opentelemetry.io/otel/exporters/otlp/otlptrace/otlptracehttp"
	"go.opentelemetry.io/otel/sdk/resource"
	sdk "go.opentelemetry.io/otel/sdk/trace"
	"go.opentelemetry.io/otel/trace"
	"go.opentelemetry.io/otel/trace/noop"

	"baton/internal/version"
)

const (
	protocolVariable = "OTEL_EXPORTER_OTLP_TRACES_PROTOCOL"
	// closeGrace is how long a process that is stopping waits for its collector.
	closeGrace = time.Second
	// queuedSpans is the most that wait for the collector. Later ones are dropped.
	queuedSpans = 16384
)

// Tracer makes one process's spans.
type Tracer struct {
	tracer   trace.Tracer
	provider *sdk.TracerProvider // nil if there is no collector
}

// Open does not wait for the collector, and neither does any span. With an empty
// endpoint nothing is recorded, but a client's trace is still passed on.
func Open(endpoint, service string, log *slog.Logger) (*Tracer, error) {
	if endpoint == "" {
		return &Tracer{tracer: noop.Tracer{}}, nil
	}
	exporter, err := newExporter(endpoint)
	if err != nil {
		return nil, fmt.Errorf("otlp_traces_endpoint: %w", err)
	}
	self, err := resource.New(context.Background(),
		resource.WithAttributes(attribute.String("service.name", service), attribute.String("service.version", version.String())),
		resource.WithFromEnv())
	if err != nil {
		return nil, fmt.Errorf("OTEL_RESOURCE_ATTRIBUTES: %w", err)
	}
	provider := sdk.NewTracerProvider(sdk.WithResource(self),
		sdk.WithBatcher(&loggedExporter{SpanExporter: exporter, log: log}, sdk.WithMaxQueueSize(queuedSpans)))
	return &Tracer{tracer: provider.Tracer("baton"), provider: provider}, nil
}

// Close sends the last spans, if the collector takes them promptly.
func (t *Tracer) Close() {
	if t.provider != nil {
		ctx, cancel := context.WithTimeout(context.Background(), closeGrace)
		defer cancel()
		_ = t.provider.Shutdown(ctx) // spans are all that is lost
	}
}

// newExporter does not connect yet.
func newExporter(endpoint string) (sdk.SpanExporter, error) {
	target, err := url.Parse(endpoint)
	if !strings.Contains(endpoint, "://") {
		target, err = url.Parse("//" + endpoint)
	}
	if err != nil || target.Hostname() == "" || !slices.Contains([]string{"", "grpc", "http", "https"}, target.Scheme) {
		return nil, fmt.Errorf("%q is not a collector's address: write it as grpc://HOST:4317 or http://HOST:4318/v1/traces", endpoint)
	}
	isWeb, hasPath := strings.HasPrefix(target.Scheme, "http"), strings.Trim(target.Path, "/") != ""
	implied := "grpc" // as in TensorRT-LLM
	if isWeb && hasPath {
		implied = "http/protobuf" // a gRPC address has no path
	}
	switch protocol := cmp.Or(os.Getenv(protocolVariable), os.Getenv("OTEL_EXPORTER_OTLP_PROTOCOL"), implied); {
	case protocol == "grpc" && hasPath:
		return nil, fmt.Errorf("%q has a path, but the protocol is gRPC: leave it out, or set %s=http/protobuf", endpoint, protocolVariable)
	case protocol == "grpc":
		return otlptracegrpc.New(context.Background(), grpcAddress(target))
	case protocol != "http/protobuf":
		return nil, fmt.Errorf("%s is %q: set it to grpc or http/protobuf", protocolVariable, protocol)
	case !isWeb:
		return nil, fmt.Errorf("%s is http/protobuf, so the address must begin with http:// or https://", protocolVariable)
	case !hasPath:
		target.Path = "/v1/traces"
	}
	return otlptracehttp.New(context.Background(), otlptracehttp.WithEndpointURL(target.String()))
}

func grpcAddress(target *url.URL) otlptracegrpc.Option {
	switch target.Scheme {
	case "":
		return otlptracegrpc.WithEndpoint(target.Host) // with TLS, unless OTEL_EXPORTER_OTLP_TRACES_INSECURE is true
	case "https":
		return otlptracegrpc.WithEndpointURL("https://" + target.Host)
	}
	return otlptracegrpc.WithEndpointURL("http://" + target.Host)
}

// loggedExporter reports an outage once, where the SDK would print every failure.
type loggedExporter struct {
	sdk.SpanExporter
	log     *slog.Logger
	failing atomic.Bool
}

func (e *loggedExporter) ExportSpans(ctx context.Context, spans []sdk.ReadOnlySpan) error {
	err := e.SpanExporter.ExportSpans(ctx, spans)
	if wasFailing := e.failing.Swap(err != nil); err != nil && !wasFailing {
		e.log.Warn("the trace collector takes no spans, so they are dropped until it does", "error", err)
	}
	return nil
}
