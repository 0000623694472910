package api

import (
	"errors"
	"io"
	"math/rand/v2"
	"strings"
	"testing"
)

// cutReader gives its text in pieces of random length.
type cutReader struct {
	*strings.Reader
	random *rand.Rand
}

func (c cutReader) Read(p []byte) (int, error) {
	return c.Reader.Read(p[:min(len(p), 1+c.random.IntN(1<<c.random.IntN(14)))])
}

func TestEventsOfAnySizeSurviveAnyCuts(t *testing.T) {
	random := rand.New(rand.NewPCG(1, 2))
	var data []string
	for i := range 500 {
		data = append(data, strings.Repeat(string(rune('a'+i%26)), 1+random.IntN(1<<random.IntN(15))))
	}
	events := NewEventReader(cutReader{strings.NewReader("data: " + strings.Join(data, "\n\ndata: ") + "\n\ndata: cut"), random})
	for i, want := range data {
		if event, err := events.Next(); err != nil || string(event.Data) != want {
			t.Fatalf("event %d of %d bytes: got %d bytes, %v", i, len(want), len(event.Data), err)
		}
	}
	if _, err := events.Next(); !errors.Is(err, io.EOF) {
		t.Errorf("at the end, got %v", err)
	}
}

func TestAnEventIsFollowedOnlyByAWholeOne(t *testing.T) {
	events := NewEventReader(strings.NewReader("data: a\n\ndata: b\n\ndata: c\n"))
	for _, want := range []bool{true, false} {
		if event, err := events.Next(); err != nil || event.Followed != want {
			t.Errorf("%s: Followed is %t, %v", event.Data, event.Followed, err)
		}
	}
}
