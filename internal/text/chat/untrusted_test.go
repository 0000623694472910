package chat_test

import (
	"context"
	"errors"
	"strings"
	"testing"
	"time"

	"baton/internal/text/chat"
)

var greeting = chat.Input{Messages: []byte(`[{"role":"user","content":"Hi"}]`), Now: time.Unix(0, 0)}

func TestUntrustedTemplateSeesWhatAnyDoes(t *testing.T) {
	got, err := chat.NewUntrusted(map[string]string{"bos_token": "<s>"}).Render(t.Context(), `{{ bos_token }}{{ messages[0].content }} {{ strftime_now('%Y') }}`, greeting)
	if want := "<s>Hi 1970"; err != nil || got != want {
		t.Errorf("got %q, %v; want %q", got, err, want)
	}
}

func TestUntrustedTemplateFailsAlone(t *testing.T) {
	for source, says := range map[string]string{
		`{% macro f() %}{{ f() }}{% endmacro %}{{ f() }}`:                                                       "recursed too deeply",
		`{% set n = namespace(s="a" * 1000000) %}{% for i in range(11) %}{% set n.s = n.s ~ n.s %}{% endfor %}`: "512 MiB",
		`{% if %}`:                    "not valid Jinja",
		`{{ raise_exception("no") }}`: "refuses this conversation: no",
	} {
		if _, err := chat.NewUntrusted(nil).Render(t.Context(), source, greeting); err == nil || !strings.Contains(err.Error(), says) {
			t.Errorf("%s: got %v, want an error that says %q", source, err, says)
		}
	}
}

func TestEndlessTemplateEndsWithItsRequest(t *testing.T) {
	ctx, cancel := context.WithTimeout(t.Context(), 200*time.Millisecond)
	defer cancel()
	endless := `{% set r = range(9999) %}{% for a in r %}{% for b in r %}{% for c in r %}{% endfor %}{% endfor %}{% endfor %}`
	if _, err := chat.NewUntrusted(nil).Render(ctx, endless, greeting); !errors.Is(err, context.DeadlineExceeded) {
		t.Errorf("got %v", err)
	}
}
