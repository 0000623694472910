// Package testevents simulates the KV event publisher of one vLLM or SGLang rank, in memory,
// so that tests of faults can run on testing/synctest's clock. Integration tests use ZeroMQ itself.
package testevents

import (
	"encoding/binary"
	"errors"
	"io"
	"math"
	"net"
	"slices"
	"sync"
	"syscall"

	"github.com/tinylib/msgp/msgp"
)

// Event is one in the form of a map.
type Event = map[string]any

// Stored is the event for some blocks of tokens, under hashes that count up from first. Parent may be nil.
func Stored(first int, parent any, blockSize int, tokens []int32) Event {
	return Event{
		"type": "BlockStored", "block_hashes": Hashes(first, len(tokens)/blockSize), "parent_block_hash": parent,
		"token_ids": tokens, "block_size": blockSize, "lora_id": nil, "medium": "GPU",
	}
}

// Removed is the event that undoes Stored.
func Removed(first, count int) Event {
	return Event{"type": "BlockRemoved", "block_hashes": Hashes(first, count), "medium": "GPU"}
}

// Hashes counts up from first.
func Hashes(first, count int) []int {
	hashes := make([]int, count)
	for i := range hashes {
		hashes[i] = first + i
	}
	return hashes
}

// Batch encodes events, which may be maps or lists.
func Batch(events ...any) []byte {
	payload, err := msgp.AppendIntf(nil, []any{1.5, events, 0})
	if err != nil {
		panic(err)
	}
	return payload
}

// Publisher numbers batches, sends them to its subscribers, and keeps them for replay. The zero value is running.
type Publisher struct {
	// Patience, if set, is how many replies to one question get through.
	Patience int

	mu          sync.Mutex
	stopped     bool
	batches     [][]byte
	oldest      int // that is kept
	subscribers []chan []byte
}

// Publish sends the next batch.
func (p *Publisher) Publish(payload []byte) {
	p.Drop(payload)
	p.Repeat()
}

// Drop makes the next batch, which only a replay will bring.
func (p *Publisher) Drop(payload []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.batches = append(p.batches, payload)
}

// Repeat sends the latest batch again.
func (p *Publisher) Repeat() {
	p.mu.Lock()
	last := len(p.batches) - 1
	sent := message([]byte("topic"), number(uint64(last)), p.batches[last])
	p.mu.Unlock()
	p.Write(sent)
}

// Write sends any bytes to the subscribers.
func (p *Publisher) Write(data []byte) {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, subscriber := range p.subscribers {
		subscriber <- data
	}
}

// Forget empties the buffer for replay.
func (p *Publisher) Forget() {
	p.mu.Lock()
	defer p.mu.Unlock()
	p.oldest = len(p.batches)
}

// Cut ends the subscribers' connections.
func (p *Publisher) Cut() {
	p.mu.Lock()
	defer p.mu.Unlock()
	for _, subscriber := range p.subscribers {
		close(subscriber)
	}
	p.subscribers = nil
}

// Stop loses all, and refuses connections until Restart.
func (p *Publisher) Stop() { p.reset(true) }

// Restart loses all, and numbers from 0 again.
func (p *Publisher) Restart() { p.reset(false) }

func (p *Publisher) reset(stopped bool) {
	p.Cut()
	p.mu.Lock()
	defer p.mu.Unlock()
	p.stopped, p.batches, p.oldest = stopped, nil, 0
}

// Connect reaches the socket for events, or the one for replay.
func (p *Publisher) Connect(replay bool) (net.Conn, error) {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.stopped {
		return nil, syscall.ECONNREFUSED
	}
	theirs, ours := net.Pipe()
	go func() {
		defer func() { _ = ours.Close() }()
		if replay {
			_ = p.serveReplay(ours) // it ends when the other side hangs up
		} else {
			_ = p.serveEvents(ours)
		}
	}()
	return theirs, nil
}

func (p *Publisher) serveEvents(conn net.Conn) error {
	if _, err := greet(conn, "PUB", 1); err != nil {
		return err
	}
	queue, gone := make(chan []byte, 1000), make(chan struct{})
	p.mu.Lock()
	p.subscribers = append(p.subscribers, queue)
	p.mu.Unlock()
	go func() {
		_, _ = io.Copy(io.Discard, conn)
		close(gone)
	}()
	for {
		select {
		case <-gone:
			return nil
		case data, open := <-queue:
			if !open {
				return nil
			}
			if _, err := conn.Write(data); err != nil {
				return err
			}
		}
	}
}

func (p *Publisher) serveReplay(conn net.Conn) error {
	question, err := greet(conn, "ROUTER", 2)
	if err != nil {
		return err
	}
	var replies [][]byte
	p.mu.Lock()
	for i := max(int(binary.BigEndian.Uint64(question)), p.oldest); i < len(p.batches); i++ {
		replies = append(replies, message(nil, number(uint64(i)), p.batches[i]))
	}
	p.mu.Unlock()
	if replies = append(replies, message(nil, number(math.MaxUint64), nil)); p.Patience > 0 {
		replies = replies[:min(len(replies), p.Patience)]
	}
	_, err = conn.Write(slices.Concat(replies...))
	_, ended := io.Copy(io.Discard, conn)
	return errors.Join(err, ended)
}

// greet shakes hands, reads a message of so many frames, and returns the last.
func greet(conn net.Conn, kind string, frames int) (last []byte, err error) {
	greeting := make([]byte, 64)
	if _, err := io.ReadFull(conn, greeting); err != nil {
		return nil, err
	}
	if _, err := conn.Write(greeting); err != nil {
		return nil, err
	}
	if _, err := readFrame(conn); err != nil {
		return nil, err
	}
	ready := append(binary.BigEndian.AppendUint32([]byte("\x05READY\x0bSocket-Type"), uint32(len(kind))), kind...)
	_, err = conn.Write(append([]byte{4, byte(len(ready))}, ready...))
	for ; frames > 0 && err == nil; frames-- {
		last, err = readFrame(conn)
	}
	return last, err
}

func readFrame(conn net.Conn) ([]byte, error) {
	head := make([]byte, 9)
	if _, err := io.ReadFull(conn, head[:2]); err != nil {
		return nil, err
	}
	size := uint64(head[1])
	if head[0]&2 != 0 {
		if _, err := io.ReadFull(conn, head[2:]); err != nil {
			return nil, err
		}
		size = binary.BigEndian.Uint64(head[1:])
	}
	frame := make([]byte, size)
	_, err := io.ReadFull(conn, frame)
	return frame, err
}

func number(n uint64) []byte { return binary.BigEndian.AppendUint64(nil, n) }

func message(frames ...[]byte) (data []byte) {
	for i, frame := range frames {
		flags := byte(3) // long, and more follow
		if i == len(frames)-1 {
			flags = 2
		}
		data = slices.Concat(data, []byte{flags}, number(uint64(len(frame))), frame)
	}
	return data
}
