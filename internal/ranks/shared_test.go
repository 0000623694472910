package ranks

import (
	"testing"
	"time"

	"baton/internal/model"
)

// Each rank publishes a piece just as the other is about to park. A wake-up that is lost stops both.
func TestRanksThatParkAtOnceAreWoken(t *testing.T) {
	const rounds = 5000
	worlds := joinAll(t, model.Layout{Tensor: 2, Pipeline: 1}, 1)
	defer time.AfterFunc(time.Minute, worlds[0].Stop).Stop()
	onEach(2, func(rank int) {
		l, piece := worlds[rank].links[1-rank], make([]byte, 1)
		for round := range rounds {
			piece[0] = byte(round + rank)
			err := l.send(piece, false)
			if err == nil {
				err = l.receive(piece, false)
			}
			if err != nil || piece[0] != byte(round+1-rank) {
				t.Errorf("rank %d, round %d: got %d, %v", rank, round, piece[0], err)
				worlds[0].Stop()
				return
			}
		}
	})
}
