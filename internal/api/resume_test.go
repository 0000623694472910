package api

import (
	"bytes"
	"net/http"
	"net/http/httptest"
	"reflect"
	"testing"
)

// Whatever a stream holds, what is recorded of it reaches the next worker whole, and no comment reaches the client.
func FuzzProgress(f *testing.F) {
	origin, tokens := Origin{[]int32{5, 6}, 1, 2, "ab12"}.comment(), ChoiceProgress{[]int32{7}, true}.comment(3)
	f.Add(string(origin) + string(tokens) + "data: {}\n\n" + string(tokens) + "data: {}\n\ndata: [DONE]\n\n")
	f.Add(string(Drafts{4, 3}.comment()) + "data: {}\n\n:baton-drafts 1 -1\ndata: {}\n\n")
	f.Add(":baton-tokens -1 true \ndata: {}\n\n")
	f.Add(":baton-origin 1 1 !\n\n:baton-later x\r\ndata: {}\r\n\r\n")
	f.Fuzz(func(t *testing.T, stream string) {
		var p Progress
		events := NewEventReader(bytes.NewBufferString(stream))
		for event, err := events.Next(); err == nil; event, err = events.Next() {
			if event, err = p.Record(event); err == nil && bytes.HasPrefix(event.Raw, []byte(commentPrefix)) {
				t.Fatalf("a comment is left in %q", event.Raw)
			}
		}
		body, length, err := p.Request([]byte(`{"n":1}`))
		if err != nil {
			t.Fatal(err)
		}
		request := httptest.NewRequestWithContext(t.Context(), http.MethodPost, "/", bytes.NewReader(body))
		request.Header.Set(ResumeHeader, length)
		read, err := ReadProgress(request)
		if err != nil {
			return
		}
		rest, err := ReadBody(request)
		if err != nil || string(rest) != `{"n":1}` || !reflect.DeepEqual(read.Origin, p.Origin) || read.Tokens() != p.Tokens() || read.Events != p.Events {
			t.Fatalf("%+v arrives as %+v, before %q, %v", p, read, rest, err)
		}
	})
}
