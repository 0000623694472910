package telemetry

import (
	"testing"
	"time"
)

func TestTimelineHeader(t *testing.T) {
	const header = "prompt_tokens=9&cached_tokens=2&output_tokens=1&kv_bytes=70&arrival=5&first_token=1000"
	at := time.Now()
	want := Timeline{ServerArrival: at, Arrival: at.Add(5), FirstToken: at.Add(1000), PromptTokens: 9, CachedTokens: 2, OutputTokens: 1, KVBytes: 70}
	if got, err := ParseTimeline(header+"&later=x", at); err != nil || got != want || want.Header() != header {
		t.Errorf("read %+v, %v; wrote %s", got, err, want.Header())
	}
	for _, bad := range []string{"", "%", "arrival=", "arrival=-1", "arrival=1&kv_bytes=x", "arrival=9223372036854775807"} {
		if _, err := ParseTimeline(bad, at); err == nil {
			t.Errorf("%q was accepted", bad)
		}
	}
}

func FuzzParseTimeline(f *testing.F) {
	f.Add("arrival=5&transfer_end=7&prompt_tokens=3")
	at := time.Now()
	f.Fuzz(func(t *testing.T, header string) {
		if first, err := ParseTimeline(header, at); err == nil {
			if again, err := ParseTimeline(first.Header(), at); err != nil || again != first {
				t.Errorf("%+v reads back as %+v, %v", first, again, err)
			}
		}
	})
}
