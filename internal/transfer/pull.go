package transfer

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/errgroup"
)

// minStreamBytes is the least that earns a lane of its own.
const minStreamBytes = 1 << 20

// Pull implements [Ranks].
func (e *Endpoint) Pull(ctx context.Context, asked Pull) (Moved, error) {
	if !e.enter() {
		return nil, Errorf(Cut, "the worker is shutting down")
	}
	defer e.busy.Done()
	if asked.Zeros {
		e.writeZeros(asked)
	}
	if asked.Zeros || asked.Positions.Len() == 0 {
		return nil, nil
	}
	routes, err := Routes(e.shard, asked.Senders, asked.Replica)
	if err != nil {
		return nil, err
	}
	ctx, cancel := context.WithCancel(ctx)
	defer cancel()
	defer context.AfterFunc(e.ctx, cancel)()

	lanes, ctx := errgroup.WithContext(ctx)
	var mu sync.Mutex
	moved := Moved{}
	for _, route := range routes {
		for _, p := range e.split(route.Shard, asked.Positions) {
			_, tokens := e.starts(p, p.Positions.To)
			if tokens == 0 { // its layers' chunks end with the prompt
				continue
			}
			lanes.Go(func() error {
				in := &intake{Endpoint: e, part: p, blocks: asked.Blocks, tokenBytes: e.tokenBytes(p.Shard.Heads)}
				transport, err := in.run(ctx, asked.Senders[route.Sender].Address, asked.Pass)
				if err == nil {
					mu.Lock()
					defer mu.Unlock()
					moved[transport] += int64(tokens) * int64(in.tokenBytes)
				}
				return err
			})
		}
	}
	if err := lanes.Wait(); err != nil {
		return nil, &Error{Reason: ReasonOf(err), Message: err.Error()}
	}
	return moved, nil
}

// split deals the layers out to lanes in turn, so that all are busy while prefill runs.
func (e *Endpoint) split(shard Shard, positions Range) []part {
	_, tokens := e.starts(part{Shard: shard, Stride: 1, Positions: positions}, positions.To)
	parts := make([]part, max(1, min(tokens*e.tokenBytes(shard.Heads)/minStreamBytes, shard.Layers.Len(), maxStreams)))
	for i := range parts {
		parts[i] = part{Shard: shard, Stride: len(parts), Positions: positions}
		parts[i].Shard.Layers.From += i
	}
	return parts
}

func (e *Endpoint) writeZeros(asked Pull) {
	whole, step := part{Shard: e.shard, Stride: 1, Positions: asked.Positions}, e.cache.Layout.TokensPerBlock
	zeros := make([]byte, step*e.tokenBytes(e.shard.Heads))
	starts, _ := e.starts(whole, asked.Positions.To)
	for index, first := range starts {
		for from := first; from < asked.Positions.To; from += step {
			e.memory.WriteKV(e.cache, e.locate(whole, index, Range{from, min(from+step, asked.Positions.To)}, asked.Blocks), zeros)
		}
	}
}

// intake receives one lane's part.
type intake struct {
	*Endpoint
	part       part
	blocks     []int32
	tokenBytes int
	filled     []int // the next position of each of the part's layers
	left       int   // tokens of single layers
}

// run returns the transport that carried the part.
func (in *intake) run(ctx context.Context, address string, pass Ticket) (string, error) {
	if err := in.awaitTurn(ctx); err != nil {
		return "", err
	}
	defer in.receiving.giveBack()
	var unwatch func() bool
	l, err := in.connect(ctx, &in.lanes, address, func(l *lane) error {
		unwatch = context.AfterFunc(ctx, l.hangUp)
		return in.receive(ctx, l, pass)
	})
	if err != nil {
		return "", err
	}
	transport := l.transport
	if unwatch() {
		in.lanes.put(address, l)
	} else {
		l.close()
	}
	return transport, nil
}

func (in *intake) receive(ctx context.Context, l *lane, pass Ticket) error {
	asked := pull{Pass: pass, Part: in.part, TimeoutMillis: l.timeout.Milliseconds()}
	if l.transport == "" {
		asked.Transports, asked.RegionBytes = in.settings.Backend.transports(), in.regionBytes()
	}
	err := l.send(kindPull, asked)
	if err == nil && l.transport == "" {
		err = in.acceptGrant(ctx, l, in.tokenBytes)
	}
	if err != nil {
		return err
	}
	if l.regionBytes < in.tokenBytes {
		return Errorf(Corrupt, "the lane has %d bytes, and a token takes %d", l.regionBytes, in.tokenBytes)
	}
	in.filled, in.left = in.starts(in.part, in.part.Positions.To)
	for ring, batch := l.ring(in.tokenBytes), 0; in.left > 0; batch++ {
		if err := in.receiveBatch(ctx, l, Span{ring.offset(batch), ring.slotBytes}); err != nil {
			return err
		}
	}
	return nil
}

func (in *intake) receiveBatch(ctx context.Context, l *lane, slot Span) error {
	f, err := l.receive(maxMessageBytes)
	if err != nil {
		return err
	}
	if err := f.decode(kindBatch, nil); err != nil {
		return err
	}
	if slot.Length, err = in.measure(f.body, slot.Length); err != nil {
		return err
	}
	kv := l.region[slot.Offset:][:slot.Length]
	if l.channel == nil {
		err = l.read(kv)
	} else {
		err = l.move(ctx, l.channel.Receive, slot)
	}
	if err != nil {
		return err
	}
	if err := in.store(f.body, kv); err != nil || l.channel == nil {
		return err
	}
	return l.signal(kindCredit)
}

// measure checks that a batch was asked for and fits its slot, and returns the size of its KV.
func (in *intake) measure(batch []byte, slotBytes int) (int, error) {
	if len(batch) == 0 || len(batch)%pieceBytes != 0 {
		return 0, Errorf(Corrupt, "a batch's list has %d bytes", len(batch))
	}
	size, lowest := int64(0), int64(0)
	for entry := range slices.Chunk(batch, pieceBytes) {
		p := readPiece(entry)
		index, tokens := int64(p.index), int64(p.tokens)
		if index < lowest || index >= int64(len(in.filled)) || tokens == 0 || tokens > int64(in.part.Positions.To-in.filled[index]) {
			return 0, Errorf(Corrupt, "%d more tokens of the lane's layer %d were not asked for", tokens, index)
		}
		size, lowest = size+tokens*int64(in.tokenBytes), index+1
	}
	if size > int64(slotBytes) {
		return 0, Errorf(Corrupt, "a batch has %d bytes, limit is %d", size, slotBytes)
	}
	return int(size), nil
}

func (in *intake) store(batch, kv []byte) error {
	for entry := range slices.Chunk(batch, pieceBytes) {
		p := readPiece(entry)
		index, size := int(p.index), int(p.tokens)*in.tokenBytes
		positions := Range{in.filled[index], in.filled[index] + int(p.tokens)}
		if in.memory.WriteKV(in.cache, in.locate(in.part, index, positions, in.blocks), kv[:size]) != p.checksum {
			return Errorf(Corrupt, "positions %d to %d of layer %d fail their checksum", positions.From, positions.To, in.part.layer(index))
		}
		in.filled[index], in.left, kv = positions.To, in.left-positions.Len(), kv[size:]
	}
	return nil
}
