package engine

import (
	"slices"
	"testing"

	"baton/internal/device"
)

func TestALaggingReaderPausesItsRequestAndLosesNothing(t *testing.T) {
	r := request(1, 40, 90)
	r.Choices = 60
	n := setup{}.start(t)
	lagging := n.submit(t, r)
	n.await(t, "paused", func(s Stats) bool { return s.SlowReaders == 1 && s.PinnedBlocks == 0 })
	if made := n.Stats().GeneratedTokens; made >= int64(r.Choices*r.MaxTokens) {
		t.Errorf("all %d tokens were made for nobody", made)
	}
	want := n.answer(t, r) // which the paused request does not hold up
	expectSame(t, "after the pause", finish(t, lagging), want)
	expectClean(t, n)
}

func TestResumedChoicesGoOnWithTheSameBits(t *testing.T) {
	const tokens = 12
	r := request(5, 70, tokens)
	r.Choices = 4
	whole := setup{}.start(t).answer(t, r)
	var want []device.Token
	for i, delivered := range []int{tokens, 0, 1, tokens - 1} {
		choice, replay := whole[i*tokens:][:tokens], Replay{Finished: delivered == tokens}
		for _, token := range choice[:delivered] {
			replay.IDs = append(replay.IDs, token.ID)
		}
		r.Resume, want = append(r.Resume, replay), slices.Concat(want, choice[delivered:])
	}
	n := setup{adjust: func(o *Options) { o.MaxCacheTokens = 96 }}.start(t) // for one choice at a time
	expectSame(t, "resumed", n.answer(t, r), want)
	expectClean(t, n)
}
