package tracing

import (
	"log/slog"
	"net/http"
	"strings"
	"testing"
	"time"
)

func TestAnEndpointMustSuitTheProtocol(t *testing.T) {
	for _, c := range []struct{ protocol, endpoint, want string }{
		{"", "ftp://127.0.0.1:1", "not a collector's address"},
		{"grpc", "http://127.0.0.1:1/v1/traces", "=http/protobuf"},
		{"http/protobuf", "grpc://127.0.0.1:1", "must begin with http://"},
		{"http/json", "http://127.0.0.1:1", "set it to grpc or http/protobuf"},
	} {
		t.Setenv(protocolVariable, c.protocol)
		if _, err := Open(c.endpoint, "test", slog.Default()); err == nil || !strings.Contains(err.Error(), c.want) {
			t.Errorf("%+v: got %v", c, err)
		}
	}
}

func TestWithoutACollectorOnlyAValidTraceIsPassedOn(t *testing.T) {
	tracer, err := Open("", "test", slog.Default())
	if err != nil {
		t.Fatal(err)
	}
	const valid = "00-0123456789abcdef0123456789abcdef-fedcba9876543210-01"
	for parent, want := range map[string]string{valid: valid, "00-nonsense": "", "": ""} {
		onward := http.Header{}
		tracer.Start(http.Header{"Traceparent": {parent}}, "test", time.Now()).Inject(onward)
		if got := onward.Get("Traceparent"); got != want {
			t.Errorf("%q became %q", parent, got)
		}
	}
}
