package ui

import (
	"context"
	"fmt"
	"net/http"
	"net/http/httptest"
	"regexp"
	"strings"
	"testing"

	"baton/internal/telemetry"
)

func get(query string) *httptest.ResponseRecorder {
	var requests []telemetry.Request
	for i := range summarized + 50 {
		requests = append(requests, telemetry.Request{
			ID: fmt.Sprint("id-", i), Status: http.StatusOK, ContextWorker: "<i>:1", TTFT: 8, Stages: telemetry.Breakdown{telemetry.StagePrefill: 8},
		})
	}
	workers := []telemetry.WorkerState{{Role: "context", Address: "<i>:1", Up: true, Requests: 3, CacheUse: new(0.25)}, {Role: "generation", Address: "b:2"}}
	answer := httptest.NewRecorder()
	Handler(Source{
		Requests: func() []telemetry.Request { return requests },
		Workers:  func(context.Context) []telemetry.WorkerState { return workers },
	}).ServeHTTP(answer, httptest.NewRequest(http.MethodGet, Path+query, nil))
	return answer
}

func TestParts(t *testing.T) {
	for query, want := range map[string]string{
		"?live":         `● up.*&lt;i&gt;:1.*<dd>3</dd>.*25%.*● down.*unknown.*the last 200.*Prefill</b> is the largest.*id-249.*id-230</code>`,
		"?request=id-0": `id-0.*context</b><code>&lt;i&gt;:1.*Prefill.*8.00 ms`,
	} {
		html := get(query).Body.String()
		if !regexp.MustCompile(`(?s)`+want).MatchString(html) || strings.Contains(html, "<i>") || strings.Contains(html, "id-229") {
			t.Errorf("%s does not match %s:\n%s", query, want, html)
		}
	}
	if answer := get("?request=<i>"); answer.Code != http.StatusNotFound || strings.Contains(answer.Body.String(), "<i>") {
		t.Errorf("an unknown request gets %d %s", answer.Code, answer.Body)
	}
}

func TestPolicyAllowsThePagesOwnCodeAndNoOtherHost(t *testing.T) {
	answer := get("")
	html, policy := answer.Body.String(), answer.Header().Get("Content-Security-Policy")
	inline := regexp.MustCompile(`(?s)<(script|style)>(.*?)</`).FindAllStringSubmatch(html, -1)
	for _, code := range inline {
		if !strings.Contains(policy, code[1]+"-src "+digest(code[2])) {
			t.Errorf("the policy %q would block the page's %s", policy, code[1])
		}
	}
	if len(inline) != 2 || !strings.HasPrefix(policy, "default-src 'none'") || strings.Contains(html, "://") {
		t.Errorf("the page has %d blocks of code, the policy %q, or names a host", len(inline), policy)
	}
}
