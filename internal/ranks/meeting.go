// Package ranks joins the processes that run one model together: it starts them,
// gives each its cores, and carries plans, activations and calls between them. What
// they compute is left to package model, and when to package engine.
package ranks

import (
	"context"
	"encoding/binary"
	"encoding/json/v2"
	"fmt"
	"io"
	"net"
	"slices"
)

// Meeting is a trusted channel through which a worker's ranks find each other:
// MPI, or the sockets that children inherit.
type Meeting interface {
	Rank() int
	Size() int
	// AllGather returns what each rank gave, by rank. Every rank calls it.
	AllGather(ctx context.Context, mine []byte) ([][]byte, error)
}

// Share is AllGather for a value that JSON can carry.
func Share[T any](ctx context.Context, m Meeting, mine T) ([]T, error) {
	encoded, err := json.Marshal(mine)
	if err != nil {
		return nil, err
	}
	all, err := m.AllGather(ctx, encoded)
	if err != nil {
		return nil, err
	}
	values := make([]T, len(all))
	for rank := range all {
		if err := json.Unmarshal(all[rank], &values[rank]); err != nil {
			return nil, fmt.Errorf("rank %d cannot be understood (%w): run the same version of Baton on every host", rank, err)
		}
	}
	return values, nil
}

// Tell is Share among the ranks of a World, which is nil for a lone rank.
func Tell[T any](w *World, mine T) ([]T, error) {
	if w == nil {
		return []T{mine}, nil
	}
	return Share(w.ctx, w, mine)
}

// star is a Meeting over connections between rank 0 and each other rank.
type star struct {
	rank  int
	conns []net.Conn // by the rank at the other end
	lost  func(rank int, cause error) error
}

func (s *star) Rank() int { return s.rank }

func (s *star) Size() int { return len(s.conns) }

func (s *star) AllGather(ctx context.Context, mine []byte) ([][]byte, error) {
	defer context.AfterFunc(ctx, s.close)()
	all, peer, err := s.exchange(mine)
	switch {
	case ctx.Err() != nil:
		return nil, context.Cause(ctx)
	case err != nil:
		return nil, s.lost(peer, err)
	}
	return all, nil
}

func (s *star) exchange(mine []byte) (all [][]byte, failedPeer int, err error) {
	all = make([][]byte, len(s.conns))
	if s.rank > 0 {
		_, err = s.conns[0].Write(appendFrame(nil, mine))
		for rank := 0; rank < len(all) && err == nil; rank++ {
			all[rank], err = readFrame(s.conns[0], nil)
		}
		return all, 0, err
	}
	all[0] = mine
	frames := appendFrame(nil, mine)
	for rank := 1; rank < len(all); rank++ {
		if all[rank], err = readFrame(s.conns[rank], nil); err != nil {
			return nil, rank, err
		}
		frames = appendFrame(frames, all[rank])
	}
	for rank := 1; rank < len(all); rank++ {
		if _, err = s.conns[rank].Write(frames); err != nil {
			return nil, rank, err
		}
	}
	return all, 0, nil
}

func (s *star) close() {
	for _, conn := range s.conns {
		if conn != nil {
			_ = conn.Close() // nothing is left to send
		}
	}
}

// maxFrameBytes is above the block tables of a full batch of the longest sequences.
const maxFrameBytes = 1 << 30

const frameHeader = 4

func appendFrame(dst, body []byte) []byte {
	return append(binary.LittleEndian.AppendUint32(dst, uint32(len(body))), body...)
}

// readFrame uses the memory of buffer, if that is enough.
func readFrame(r io.Reader, buffer []byte) ([]byte, error) {
	buffer = resize(buffer, frameHeader)
	if _, err := io.ReadFull(r, buffer); err != nil {
		return nil, err
	}
	length := binary.LittleEndian.Uint32(buffer)
	if length > maxFrameBytes {
		return nil, fmt.Errorf("a message of %d bytes is beyond the limit", length)
	}
	buffer = resize(buffer, int(length))
	_, err := io.ReadFull(r, buffer)
	return buffer, err
}

// resize returns a slice of undefined contents, and allocates only if the length is a record.
func resize[T any](s []T, length int) []T { return slices.Grow(s[:0], length)[:length] }
