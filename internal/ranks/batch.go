package ranks

import (
	"encoding/binary"
	"errors"

	"baton/internal/device"
	"baton/internal/model"
)

// batches is the memory that batches travel through. It is used again and again.
type batches struct {
	frame        []byte
	unused, read chan *received
	running      *received
}

// received is a batch, and the numbers that its lists are cut from.
type received struct {
	model.Batch
	words []int32
}

// SendBatch gives a batch, without its Sampling, from rank 0 to every other rank.
// It does not wait for them to finish earlier ones. A failure ends the World.
func (w *World) SendBatch(b *model.Batch) {
	frame := appendBatch(resize(w.batches.frame, frameHeader), b)
	binary.LittleEndian.PutUint32(frame, uint32(len(frame)-frameHeader))
	w.batches.frame = frame
	for rank := w.Size() - 1; rank > 0; rank-- { // the first stage first
		if _, err := w.star.conns[rank].Write(frame); err != nil {
			_ = w.lose(rank, err) // the World's context has it
			return
		}
	}
}

// NextBatch waits for rank 0's next batch, which is valid until the next call. It is nil once the World has ended.
func (w *World) NextBatch() *model.Batch {
	q := &w.batches
	if q.read == nil {
		// Every plan in flight is read at once: rank 0 may be what this rank is waiting for.
		depth := w.layout.Pipeline + 1
		q.unused, q.read = make(chan *received, depth), make(chan *received, depth)
		for range depth {
			q.unused <- &received{}
		}
		w.goroutines.Go(w.readBatches)
	} else {
		q.unused <- q.running
	}
	if q.running = <-q.read; q.running == nil || w.ctx.Err() != nil {
		return nil
	}
	return &q.running.Batch
}

func (w *World) readBatches() {
	q := &w.batches
	defer close(q.read)
	for {
		var next *received
		select {
		case next = <-q.unused:
		case <-w.ctx.Done():
			return
		}
		var err error
		if q.frame, err = readFrame(w.star.conns[0], q.frame); err == nil {
			err = next.decode(q.frame)
		}
		if err != nil {
			_ = w.lose(0, err) // the World's context has it
			return
		}
		q.read <- next
	}
}

// appendBatch writes 32-bit words. A list is its length and then its items.
func appendBatch(dst []byte, b *model.Batch) []byte {
	for _, list := range [][]int32{b.Tokens, b.Positions, b.SampleRows, b.Homes} {
		dst = appendWords(appendWords(dst, int32(len(list))), list...)
	}
	for _, s := range b.Segments { // one for each of Homes
		dst = appendWords(appendWords(dst, int32(s.Rows), int32(s.Position), s.Owner, int32(len(s.Blocks))), s.Blocks...)
	}
	for _, c := range b.Copies { // to the end
		dst = appendWords(dst, c.Home, c.From, c.To)
	}
	return dst
}

func appendWords(dst []byte, words ...int32) []byte {
	for _, word := range words {
		dst = binary.LittleEndian.AppendUint32(dst, uint32(word))
	}
	return dst
}

func (r *received) decode(frame []byte) error {
	r.words = resize(r.words, len(frame)/4)
	for i := range r.words {
		r.words[i] = int32(binary.LittleEndian.Uint32(frame[4*i:]))
	}
	in := wordReader{rest: r.words, short: len(frame)%4 != 0}
	r.Tokens, r.Positions, r.SampleRows, r.Homes = in.list(), in.list(), in.list(), in.list()
	r.Segments, r.Copies = r.Segments[:0], r.Copies[:0]
	for range r.Homes {
		r.Segments = append(r.Segments, device.Segment{Rows: int(in.word()), Position: int(in.word()), Owner: in.word(), Blocks: in.list()})
	}
	for len(in.rest) > 0 {
		r.Copies = append(r.Copies, model.Copy{Home: in.word(), From: in.word(), To: in.word()})
	}
	if in.short {
		return errors.New("a plan is cut short")
	}
	return nil
}

type wordReader struct {
	rest  []int32
	short bool
}

func (r *wordReader) take(count int) (words []int32) {
	if count < 0 || count > len(r.rest) {
		r.rest, r.short = nil, true
		return nil
	}
	words, r.rest = r.rest[:count], r.rest[count:]
	return words
}

func (r *wordReader) word() int32 {
	if words := r.take(1); len(words) == 1 {
		return words[0]
	}
	return 0
}

func (r *wordReader) list() []int32 { return r.take(int(r.word())) }
