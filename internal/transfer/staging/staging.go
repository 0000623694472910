// Package staging holds what the transports that rest on C libraries share: the
// end of a channel with its region, and descriptors that are checked before a
// library parses them. Moving the bytes is left to each transport.
package staging

import (
	"context"
	"encoding/binary"
	"hash/crc32"
	"slices"
	"sync"
	"time"

	"baton/internal/native"
	"baton/internal/transfer"
)

// MaxRegion is the size of the largest region, and so of the largest message.
const MaxRegion = 1 << 20

// patience bounds a call that involves no peer, for a library that has hung.
const patience = 30 * time.Second

// Do runs a call that involves no peer on a library's thread.
func Do(thread *native.Thread, call func() error) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return thread.Do(ctx, call)
}

// Stop ends a library's thread, which runs shutDown last.
func Stop(thread *native.Thread, shutDown func()) error {
	ctx, cancel := context.WithTimeout(context.Background(), patience)
	defer cancel()
	return thread.Stop(ctx, shutDown)
}

// End is the part of a [transfer.Channel] that is the same for every library.
type End struct {
	Thread *native.Thread
	Memory *native.Region

	library    string
	descriptor []byte
	exposed    bool
	closing    sync.Once
	hangUp     func() native.Operation
}

// Open maps the region, and runs describe on the thread, to register it and say
// how a peer finds it. hangUp will run there when the end is closed.
func (e *End) Open(library string, thread *native.Thread, size int, describe func() ([]byte, error), hangUp func() native.Operation) (err error) {
	if size > MaxRegion {
		return transfer.Errorf(transfer.Corrupt, "a region of %d bytes was asked for, and the limit is %d", size, MaxRegion)
	}
	if e.Memory, err = native.NewRegion(size); err != nil {
		return err
	}
	e.library, e.Thread, e.hangUp = library, thread, hangUp
	err = Do(thread, func() error {
		body, err := describe()
		e.descriptor = binary.LittleEndian.AppendUint32(body, e.checksum(body))
		return err
	})
	if err != nil {
		_ = e.Close()
	}
	return err
}

func (e *End) checksum(body []byte) uint32 {
	return crc32.Update(crc32.ChecksumIEEE([]byte(e.library)), crc32.IEEETable, body)
}

// Descriptor returns what describe said, and a checksum.
func (e *End) Descriptor() []byte { return e.descriptor }

// Unseal returns what the peer's describe said, which is at least atLeast bytes.
// The libraries trust an address, and may crash on a damaged one.
func (e *End) Unseal(descriptor []byte, atLeast int) ([]byte, error) {
	n := len(descriptor) - crc32.Size
	if n < atLeast || binary.LittleEndian.Uint32(descriptor[n:]) != e.checksum(descriptor[:n]) {
		return nil, transfer.Errorf(transfer.Corrupt, "the peer's %s descriptor is damaged", e.library)
	}
	return slices.Clone(descriptor[:n]), nil
}

// Region returns the staging memory.
func (e *End) Region() []byte { return e.Memory.Bytes() }

// Move runs begin on the thread with the bytes of the spans, and waits for its operation.
func (e *End) Move(ctx context.Context, spans []transfer.Span, begin func(parts [][]byte) native.Operation) error {
	region, parts := e.Region(), make([][]byte, 0, len(spans))
	for _, s := range spans {
		if s.Offset < 0 || s.Length < 0 || s.Length > len(region)-s.Offset {
			return transfer.Errorf(transfer.Corrupt, "%d bytes at %d are outside the region of %d", s.Length, s.Offset, len(region))
		}
		if s.Length > 0 {
			parts = append(parts, region[s.Offset:][:s.Length])
		}
	}
	if len(parts) == 0 {
		return nil
	}
	return e.Thread.Await(ctx, func() native.Operation { return e.Memory.During(begin(parts)) })
}

// MoveEach is [End.Move] with an operation for each span.
func (e *End) MoveEach(ctx context.Context, spans []transfer.Span, begin func(part []byte) native.Operation) error {
	return e.Move(ctx, spans, func(parts [][]byte) native.Operation {
		ops := make([]native.Operation, len(parts))
		for i, part := range parts {
			ops[i] = begin(part)
		}
		return native.All(ops)
	})
}

// Expose says that the peer may read the region by itself, until Settle.
func (e *End) Expose() { e.exposed = true }

// Settle implements [transfer.Channel].
func (e *End) Settle() { e.exposed = false }

// Close waits for nothing.
func (e *End) Close() error {
	e.closing.Do(func() {
		exposed := e.exposed
		e.Thread.Start(func() native.Operation {
			if exposed {
				e.Memory.Spoil()
			}
			return e.hangUp().Then(e.Memory.Release)
		})
	})
	return nil
}
