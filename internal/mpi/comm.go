package mpi

import (
	"context"
	"encoding/binary"
	"errors"
	"fmt"
	"unsafe"

	"baton/internal/native"
)

// maxGathered bounds what one rank may give to [Comm.AllGather].
const maxGathered = 1 << 20

// A Comm is a group of ranks. Its methods wait without spinning, and return
// when their context ends; after that a collective call cannot be tried again.
type Comm struct {
	*session
	handle     uintptr
	rank, size int
}

// comm runs on the thread.
func (s *session) comm(handle uintptr) (*Comm, error) {
	var rank, size int32
	err := errors.Join(
		// By default an error ends the process.
		s.check("Comm_set_errhandler", s.setErrhandler.Call(handle, s.errorsReturn)),
		s.check("Comm_rank", s.commRank.Call(handle, uintptr(unsafe.Pointer(&rank)))),
		s.check("Comm_size", s.commSize.Call(handle, uintptr(unsafe.Pointer(&size)))),
	)
	return &Comm{session: s, handle: handle, rank: int(rank), size: int(size)}, err
}

// Rank returns this process's number in the group.
func (c *Comm) Rank() int { return c.rank }

// Size returns the number of ranks in the group.
func (c *Comm) Size() int { return c.size }

// JobID tells this job from any other.
func (c *Comm) JobID() string { return c.id }

// split returns the ranks that gave the same color, in their present order.
func (c *Comm) split(ctx context.Context, color int) (*Comm, error) {
	// MPI_Comm_split spins while it waits for the others.
	if err := c.barrier(ctx); err != nil {
		return nil, err
	}
	var part *Comm
	err := c.thread.Do(ctx, func() (err error) {
		var handle uintptr
		if err = c.check("Comm_split", c.commSplit.Call(c.handle, uintptr(color), uintptr(c.rank), uintptr(unsafe.Pointer(&handle)))); err == nil {
			part, err = c.comm(handle)
		}
		return err
	})
	if err != nil {
		return nil, err
	}
	return part, nil
}

func (c *Comm) barrier(ctx context.Context) error {
	return c.thread.Await(ctx, func() native.Operation {
		r := &request{session: c.session, call: "Ibarrier"}
		return r.follow(c.ibarrier.Call(c.handle, uintptr(unsafe.Pointer(&r.handle))))
	})
}

// AllGather returns what each rank gave, by rank. Every rank calls it, with up to 1 MiB.
func (c *Comm) AllGather(ctx context.Context, mine []byte) ([][]byte, error) {
	lengths, err := c.gatherEqual(ctx, binary.LittleEndian.AppendUint64(nil, uint64(len(mine))))
	if err != nil {
		return nil, err
	}
	longest := uint64(1)
	for _, length := range lengths {
		longest = max(longest, binary.LittleEndian.Uint64(length))
	}
	if longest > maxGathered {
		return nil, fmt.Errorf("a rank has %d bytes to gather, and the limit is %d", longest, maxGathered)
	}
	padded := make([]byte, longest)
	copy(padded, mine)
	all, err := c.gatherEqual(ctx, padded)
	for rank := range all {
		all[rank] = all[rank][:binary.LittleEndian.Uint64(lengths[rank])]
	}
	return all, err
}

// gatherEqual gathers pieces that all have one length.
func (c *Comm) gatherEqual(ctx context.Context, mine []byte) ([][]byte, error) {
	n := len(mine)
	joined := make([]byte, n*c.size)
	err := c.thread.Await(ctx, func() native.Operation {
		r := &request{session: c.session, call: "Iallgather"}
		return r.follow(c.iallgather.Call(native.Pin(&r.pinner, mine), uintptr(n), c.byteType,
			native.Pin(&r.pinner, joined), uintptr(n), c.byteType, c.handle, uintptr(unsafe.Pointer(&r.handle))))
	})
	if err != nil {
		return nil, err
	}
	all := make([][]byte, c.size)
	for rank := range all {
		all[rank] = joined[rank*n:][:n:n]
	}
	return all, nil
}
