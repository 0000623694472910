package transfer

import (
	"slices"
	"time"
)

// While prefill runs, a batch waits until it has minBatchBytes or that share of the
// whole, since each one costs the computing threads some microseconds.
const (
	minBatchBytes = 64 << 10
	minBatchShare = 4
)

// feed sends one lane's part of an offer.
type feed struct {
	*Endpoint
	lane       *lane
	offer      *offer
	part       part
	tokenBytes int
	woken      chan struct{}

	// Guarded by Endpoint.mu, and changed by the feed alone. They count tokens of single layers.
	sent            []int // the next position of each of the part's layers
	left, batchFrom int

	taken []Range // of each layer, for the batch in hand
	batch []byte
}

// serveLane answers one pull after another.
func (e *Endpoint) serveLane(l *link, next frame) {
	own := &lane{link: l}
	defer own.close()
	for err := error(nil); err == nil; {
		var asked pull
		if err = next.decode(kindPull, &asked); err != nil {
			_ = e.refuse(l, err)
		} else if err = e.answer(own, asked); err == nil {
			next, err = l.next(maxMessageBytes, time.Now().Add(2*idleTimeout))
		}
	}
}

func (e *Endpoint) answer(l *lane, asked pull) error {
	f, err := e.newFeed(l, asked)
	if err != nil {
		return e.refuse(l.link, err)
	}
	defer f.leave()
	renewEvery := milliseconds(asked.TimeoutMillis) / renewalsPerLease
	if err := f.awaitTurn(renewEvery); err != nil {
		return err
	}
	defer e.sending.giveBack()
	if l.transport == "" {
		if err := e.grantLane(l, asked); err != nil {
			return e.refuse(l.link, err)
		}
	}
	if l.regionBytes < f.tokenBytes {
		return e.refuse(l.link, Errorf(Corrupt, "the lane has %d bytes, and a token takes %d", l.regionBytes, f.tokenBytes))
	}
	return f.run(renewEvery)
}

func (e *Endpoint) newFeed(l *lane, asked pull) (*feed, error) {
	e.mu.Lock()
	defer e.mu.Unlock()
	o, p := e.offers[asked.Pass], asked.Part
	switch {
	case o == nil:
		return nil, Errorf(WrongTicket, "no hand-over has this pass: it has ended")
	case !e.shard.covers(p.Shard) || p.Shard.Heads.Len() == 0 || p.Stride < 1 || p.Stride > maxStreams || !(Range{0, o.tokens}).covers(p.Positions):
		return nil, Errorf(Corrupt, "%+v is not within this rank's %+v of %d tokens", p, e.shard, o.tokens)
	case l.transport == "" && asked.RegionBytes < e.tokenBytes(p.Shard.Heads):
		return nil, Errorf(Corrupt, "a region of %d bytes has no room for a token", asked.RegionBytes)
	}
	f := &feed{
		Endpoint: e, lane: l, offer: o, part: p, tokenBytes: e.tokenBytes(p.Shard.Heads), woken: make(chan struct{}, 1),
		taken: make([]Range, p.layers()),
	}
	f.sent, f.left = e.starts(p, o.tokens)
	f.batchFrom = max(1, min(minBatchBytes/f.tokenBytes, f.left/minBatchShare))
	o.feeds = append(o.feeds, f)
	return f, nil
}

func (f *feed) leave() {
	f.mu.Lock()
	defer f.mu.Unlock()
	f.offer.feeds = slices.DeleteFunc(f.offer.feeds, func(other *feed) bool { return other == f })
}

func (f *feed) run(renewEvery time.Duration) error {
	l, ring := f.lane, f.lane.ring(f.tokenBytes)
	renewal := time.NewTicker(renewEvery)
	defer renewal.Stop()
	owed := 0 // credits
	for batch := 0; f.left > 0; batch++ {
		if owed == ring.slots {
			if err := l.expect(kindCredit, nil, maxMessageBytes); err != nil {
				return err
			}
			owed--
		}
		if err := f.await(renewal.C); err != nil {
			return err
		}
		offset := ring.offset(batch)
		kv, err := f.fill(l.region[offset:][:ring.slotBytes])
		if err != nil {
			return err
		}
		if l.channel == nil {
			err = l.write(kindBatch, f.batch, kv)
		} else if err = l.write(kindBatch, f.batch, nil); err == nil {
			err = l.move(f.ctx, l.channel.Send, Span{offset, len(kv)})
			owed++
		}
		if err != nil {
			return err
		}
	}
	for ; owed > 0; owed-- {
		if err := l.expect(kindCredit, nil, maxMessageBytes); err != nil {
			return err
		}
	}
	if l.channel != nil {
		l.channel.Settle()
	}
	return nil
}

// unsent is what one of the part's layers has to send by now. The caller holds f.mu.
func (f *feed) unsent(index int) Range {
	stored := f.offer.stored[f.part.layer(index)-f.shard.Layers.From]
	return Range{f.sent[index], min(stored, f.part.Positions.To)}
}

// due says that the feed should wait no longer. The caller holds f.mu.
func (f *feed) due() bool {
	ready := 0
	for index := range f.sent {
		ready += f.unsent(index).Len()
	}
	return ready >= min(f.batchFrom, f.left) || f.offer.withdrawn
}

// await waits for prefill, and lets the receiver know that it does.
func (f *feed) await(renewal <-chan time.Time) error {
	for {
		f.mu.Lock()
		due := f.due()
		f.mu.Unlock()
		if due {
			return nil
		}
		select {
		case <-f.woken:
		case <-f.ctx.Done():
			return f.ctx.Err()
		case <-renewal:
			if err := f.lane.signal(kindRenew); err != nil {
				return err
			}
		}
	}
}

// fill makes the next batch, and returns the start of slot that holds its KV.
func (f *feed) fill(slot []byte) ([]byte, error) {
	if !f.take(len(slot) / f.tokenBytes) {
		return nil, Errorf(Cut, "the hand-over has ended")
	}
	defer f.offer.readers.Done()
	used := 0
	f.batch = f.batch[:0]
	for index, positions := range f.taken {
		if tokens := positions.Len(); tokens > 0 {
			sum := f.memory.ReadKV(slot[used:][:tokens*f.tokenBytes], f.cache, f.locate(f.part, index, positions, f.offer.blocks))
			f.batch = piece{uint32(index), uint32(tokens), sum}.appendTo(f.batch)
			used += tokens * f.tokenBytes
		}
	}
	return slot[:used], nil
}

// take chooses up to room tokens, and joins the offer's readers, unless it was withdrawn.
func (f *feed) take(room int) bool {
	f.mu.Lock()
	defer f.mu.Unlock()
	if f.offer.withdrawn {
		return false
	}
	f.offer.readers.Add(1)
	for index := range f.sent {
		tokens := min(f.unsent(index).Len(), room)
		f.taken[index] = Range{f.sent[index], f.sent[index] + tokens}
		f.sent[index] += tokens
		f.left -= tokens
		room -= tokens
	}
	return true
}
