package perfjoin

import (
	"fmt"
	"net/http"
	"testing"
	"time"

	"github.com/tidwall/gjson"

	"baton/internal/telemetry"
)

func expect[T comparable](t *testing.T, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Errorf("%s: got %v, want %v", what, got, want)
	}
}

func halvesOf(address string, contextIDs ...int64) (all []*Half) {
	for _, id := range contextIDs {
		halves, _ := ParseHalves(address, func(telemetry.Timing) bool { return address == "ctx" }, []byte("["+fmt.Sprintf(`{"ctx_request_id":%d,"perf_metrics":{"timing_metrics":{"arrival_time":5}}}`, id)+"]"))
		all = append(all, halves...)
	}
	return all
}

func TestAHalfWaitsForItsPartnerForABoundedTime(t *testing.T) {
	j, now := New(10), time.Now()
	join := func(after time.Duration, halves ...*Half) (shapes string) {
		now = now.Add(after)
		for _, e := range j.Join(halves, now, PartnerWait) {
			shapes += fmt.Sprintf("(%s %s)", gjson.GetBytes(e.Context, "ctx_request_id"), gjson.GetBytes(e.Generation, "ctx_request_id"))
		}
		return shapes
	}
	end := func(f any, id int64) {
		j.Add(f, &Expectation{Status: http.StatusOK, Sides: [2]Side{{Key: Key{Address: "ctx", ContextID: id}}, {Key: Key{Address: "gen", ContextID: id}}}})
	}
	long, broken := new(int), new(int)
	j.Expect(long, 1)
	end(broken, 2)
	j.Add(new(int), &Expectation{Status: http.StatusBadRequest, Sides: [2]Side{{Key: Key{Address: "ctx", ContextID: 9}}}}) // refused, so never given out
	expect(t, "at first", join(0, halvesOf("ctx", 1, 2, 3, 4)...), "")
	expect(t, "before the time is up", join(PartnerWait/2, halvesOf("gen", 3)...), "")
	expect(t, "a broken flow, and two of another router", join(PartnerWait/2), "(2 )(3 3)(4 )")
	expect(t, "a flow that goes on", join(time.Hour), "")
	end(long, 1)
	expect(t, "at its end", join(0, halvesOf("gen", 1)...), "(1 1)")
	expect(t, "what is left", len(j.spare)+len(j.waiting)+len(j.live), 0)

	join(0, halvesOf("ctx", make([]int64, 100)...)...)
	expect(t, "halves kept", len(j.spare), 20)
}

func FuzzHalvesStayJSON(f *testing.F) {
	f.Add(`[{"baton":{"id":"a"},"perf_metrics":{"timing_metrics":{"arrival_time":5,"a.b":1e308,"kv_cache_size":3}}},null]`)
	f.Fuzz(func(t *testing.T, body string) {
		halves, _ := ParseHalves("a", func(telemetry.Timing) bool { return true }, []byte(body))
		for _, h := range halves {
			if raw := h.fittedTo(Side{Sent: time.Now(), Answered: time.Now()}); !raw.IsValid() {
				t.Errorf("got %s", raw)
			}
		}
	})
}
