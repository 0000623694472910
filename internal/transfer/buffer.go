package transfer

import (
	"context"
	"math"
	"time"
)

// turns bounds the lanes that are at work in one direction, and so their staging memory.
// A lane takes its turn at the receiver and then at the sender, and the two directions
// have their own, so no lanes wait for each other in a circle.
type turns chan struct{}

func (t turns) giveBack() { <-t }

// bufferBytes is this rank's share of max_tokens_in_buffer.
func (e *Endpoint) bufferBytes() int64 {
	tokens := min(int64(e.settings.MaxTokensInBuffer), math.MaxInt32)
	if tokens <= 0 {
		return math.MaxInt64
	}
	return tokens * int64(e.shard.Layers.Len()) * int64(e.tokenBytes(e.shard.Heads))
}

// regionBytes is a lane's share of the buffer, but has room for a token of one layer.
func (e *Endpoint) regionBytes() int {
	return max(int(min(e.bufferBytes()/maxStreams, maxRegionBytes)), e.tokenBytes(e.shard.Heads))
}

func (e *Endpoint) newTurns() turns {
	return make(turns, min(e.bufferBytes()/int64(e.regionBytes()), math.MaxInt32))
}

// awaitTurn needs no deadline, since the lanes ahead have theirs.
func (in *intake) awaitTurn(ctx context.Context) error {
	select {
	case in.receiving <- struct{}{}:
		return nil
	case <-ctx.Done():
		return ctx.Err()
	}
}

// awaitTurn lets the receiver know that it waits, and so learns if that has gone.
func (f *feed) awaitTurn(renewEvery time.Duration) error {
	for {
		select {
		case f.sending <- struct{}{}:
			return nil
		case <-f.ctx.Done():
			return f.ctx.Err()
		case <-time.After(renewEvery):
			if err := f.lane.signal(kindRenew); err != nil {
				return err
			}
		}
	}
}
