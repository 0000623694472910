package ranks

import (
	"context"
	"io"
	"net"
	"strings"
	"testing"
	"testing/synctest"
	"time"

	"baton/internal/model"
)

// pipedWorld is one of two ranks that have only their control connection, so that time can be faked.
func pipedWorld(t *testing.T, rank int, conn net.Conn) *World {
	cards := []card{{Host: "here", PID: 6}, {Host: "there", PID: 7}}
	w, err := newWorld(rank, model.Layout{Tensor: 1, Pipeline: 2}, cards, map[wire]net.Conn{{1 - rank, forControl}: conn})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(w.Close)
	return w
}

// toAFrozenRank takes what is sent, as a socket's buffer does, and brings nothing.
func toAFrozenRank() net.Conn {
	ours, theirs := net.Pipe()
	go func() { _, _ = io.Copy(io.Discard, theirs) }() // until ours is closed
	return ours
}

func TestACallToAFrozenRankEndsTheWorld(t *testing.T) {
	for stall, want := range map[time.Duration]time.Duration{time.Second: time.Minute, time.Minute: 6 * time.Minute} {
		synctest.Test(t, func(t *testing.T) {
			w, began := pipedWorld(t, 0, toAFrozenRank()), time.Now()
			w.AllowSilence(stall)
			_, err := w.Call(t.Context(), 1, nil)
			if err == nil || !strings.Contains(err.Error(), "rank 1 (pid 7 on there) has shown no sign of life for "+want.String()) {
				t.Errorf("got %v", err)
			}
			if waited := time.Since(began); waited < want || waited > want+2*time.Second {
				t.Errorf("it waited %v, want %v", waited, want)
			}
		})
	}
}

func TestARankThatRunsMayIdleAndAnswerForAsLongAsItLikes(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		ours, theirs := net.Pipe()
		w := pipedWorld(t, 0, ours)
		w.OnProgress(func() { t.Error("work on a call would hide a step that is stuck") })
		pipedWorld(t, 1, theirs).Handle(func(context.Context, []byte) []byte {
			time.Sleep(2 * leastPatience)
			if silence := w.Silence(); silence > progressInterval {
				t.Errorf("a rank at work has been silent for %v", silence)
			}
			return []byte("done")
		})
		time.Sleep(2 * leastPatience)
		if answer, err := w.Call(t.Context(), 1, nil); string(answer) != "done" || w.Silence() != 0 {
			t.Errorf("got %q and %v, with a silence of %v", answer, err, w.Silence())
		}
	})
}

func TestOnlyARankThatOwesAnAnswerIsSilent(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		w := pipedWorld(t, 0, toAFrozenRank())
		time.Sleep(time.Second)
		go func() { _, _ = w.Call(t.Context(), 1, nil) }() // it ends with the World
		if time.Sleep(time.Second); w.Silence() != time.Second {
			t.Errorf("the silence is %v", w.Silence())
		}
	})
}
