package kvevents

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"math"
	"time"
)

const (
	// replayPatience is the wait for each reply. The engines look for a question ten times a second.
	replayPatience = 3 * time.Second
	// endOfReplay is the number of the empty message that ends a replay.
	endOfReplay = math.MaxUint64
)

// replay gives each the batches that the engine still has from a number on, until it returns false.
func (f *follower) replay(ctx context.Context, from uint64, each func(batch) bool) error {
	if f.Replay == "" {
		return errors.New("the worker has no replay_endpoint")
	}
	s, err := open(ctx, f.Dial, f.Replay, "DEALER")
	if err != nil {
		return fmt.Errorf("replay: %w", err)
	}
	defer s.close()
	s.allow(replayPatience)
	for err = s.send(nil, binary.BigEndian.AppendUint64(nil, from)); err == nil; s.allow(replayPatience) {
		var b batch
		if b, err = receiveBatch(s); err == nil && (b.number == endOfReplay || !each(b)) {
			return nil
		}
	}
	return fmt.Errorf("replay: %w", err)
}

// catchUp takes all that has been published from next on. The engine's socket drops replies, the
// last too, when a thousand are waiting; so it asks again for as long as that gets it further.
func (f *follower) catchUp(ctx context.Context) error {
	for {
		from, holed := f.next, false
		err := f.replay(ctx, from, func(b batch) bool {
			if holed = f.next > from && b.number > f.next; !holed && b.number >= f.next {
				f.take(b, nil)
			}
			return !holed
		})
		if f.next == from || err == nil && !holed {
			return err
		}
	}
}

// isSameEngine tells a broken connection from a restart, after which the numbers are used anew.
func (f *follower) isSameEngine(ctx context.Context) (same bool) {
	_ = f.replay(ctx, f.next-1, func(b batch) bool { // without an answer, it is not known to be
		same = f.isLast(b)
		return false
	})
	return same
}
