// Package mpi moves KV as MPI messages between workers that one launcher
// started. The hand-over protocol is left to package transfer.
package mpi

import (
	"context"
	"encoding/binary"

	"baton/internal/mpi"
	"baton/internal/native"
	"baton/internal/transfer"
	"baton/internal/transfer/staging"
)

// Transport reaches the ranks of this process's job.
type Transport struct{ world *mpi.Comm }

// New joins the job, if this process has not yet.
func New(ctx context.Context) (*Transport, error) {
	world, err := mpi.World(ctx)
	if err != nil {
		return nil, err
	}
	return &Transport{world}, nil
}

// Name returns "mpi".
func (*Transport) Name() string { return "mpi" }

// Close does nothing: the process leaves the job as a whole, when it ends.
func (*Transport) Close() error { return nil }

// A descriptor is a rank and a tag, 4 bytes each, and then the job's id.
const tagAt, jobAt = 4, 8

// A channel is a pair of ranks, and a tag that the receiving end chose.
type channel struct {
	staging.End
	world     *mpi.Comm
	end       transfer.End
	peer, tag int
}

// Open makes one end of a channel.
func (t *Transport) Open(end transfer.End, size int) (transfer.Channel, error) {
	c := &channel{world: t.world, end: end}
	if err := c.Open("MPI", t.world.Thread(), size, c.describe, c.hangUp); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *channel) describe() (descriptor []byte, err error) {
	if c.end == transfer.Receiving {
		c.tag, err = c.world.Listen()
	}
	descriptor = binary.LittleEndian.AppendUint32(descriptor, uint32(c.world.Rank()))
	descriptor = binary.LittleEndian.AppendUint32(descriptor, uint32(c.tag))
	return append(descriptor, c.world.JobID()...), err
}

func (c *channel) Connect(_ context.Context, peer []byte) error {
	body, err := c.Unseal(peer, jobAt)
	if err != nil {
		return err
	}
	if string(body[jobAt:]) != c.world.JobID() {
		return transfer.Errorf(transfer.Unreachable, "the other worker is in another MPI job: start both with one mpirun of baton disaggregated_mpi_worker, or choose the backend UCX")
	}
	c.peer = int(binary.LittleEndian.Uint32(body))
	if c.end == transfer.Sending {
		c.tag = int(binary.LittleEndian.Uint32(body[tagAt:]))
	}
	return nil
}

func (c *channel) Send(ctx context.Context, spans []transfer.Span) error {
	return c.MoveEach(ctx, spans, func(part []byte) native.Operation { return c.world.Send(part, c.peer, c.tag) })
}

func (c *channel) Receive(ctx context.Context, spans []transfer.Span) error {
	return c.MoveEach(ctx, spans, func(part []byte) native.Operation { return c.world.Receive(part, c.peer, c.tag) })
}

func (c *channel) hangUp() native.Operation {
	if c.end == transfer.Receiving {
		c.world.StopListening(c.tag)
	}
	return native.Ended(nil)
}
