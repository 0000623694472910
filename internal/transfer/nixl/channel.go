package nixl

import (
	"context"
	"encoding/binary"
	"errors"
	"slices"
	"unsafe"

	"baton/internal/native"
	"baton/internal/transfer"
	"baton/internal/transfer/staging"
)

// A descriptor is the region's address and the length of the agent's metadata,
// 8 bytes each, then that metadata, and then the region's.
const lengthAt, metadataAt = 8, 16

// A channel is a region that the receiving end reads.
type channel struct {
	staging.End
	transport *Transport
	end       transfer.End

	// Only the thread uses these.
	peer       string
	peerRegion uintptr
}

// Open makes one end of a channel.
func (t *Transport) Open(end transfer.End, size int) (transfer.Channel, error) {
	c := &channel{transport: t, end: end}
	if err := c.Open("NIXL", t.thread, size, c.describe, func() native.Operation { return native.Ended(nil) }); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *channel) describe() ([]byte, error) {
	t := c.transport
	if err := t.registerRegion(c.Region()); err != nil {
		return nil, err
	}
	t.regions++
	c.Memory.Unregister = func() {
		if c.peer != "" {
			t.forget(c.peer)
		}
		if t.regions--; c.Memory.Spoiled() {
			t.unregister(native.Address(c.Region()))
		}
	}
	if c.end == transfer.Receiving {
		return make([]byte, metadataAt), nil // nobody reads it
	}
	agent, agentErr := t.metadata()
	region, regionErr := t.metadata(c.Region())
	head := binary.LittleEndian.AppendUint64(nil, uint64(native.Address(c.Region())))
	head = binary.LittleEndian.AppendUint64(head, uint64(len(agent)))
	return slices.Concat(head, agent, region), errors.Join(agentErr, regionErr)
}

func (c *channel) Connect(ctx context.Context, peer []byte) error {
	body, err := c.Unseal(peer, metadataAt)
	if err != nil || c.end == transfer.Sending {
		return err
	}
	metadata, split := body[metadataAt:], binary.LittleEndian.Uint64(body[lengthAt:])
	if split == 0 || split >= uint64(len(metadata)) {
		return transfer.Errorf(transfer.Corrupt, "the peer's NIXL descriptor names no region")
	}
	return c.Thread.Do(ctx, func() error {
		t := c.transport
		name, err := t.meet(metadata[:split])
		if err == nil {
			t.peers[name]++
			c.peer, c.peerRegion = name, uintptr(binary.LittleEndian.Uint64(body))
			_, err = t.meet(metadata[split:])
		}
		if err != nil {
			return transfer.Errorf(transfer.Unreachable, "%v: check UCX_TLS and UCX_NET_DEVICES on both workers", err)
		}
		return nil
	})
}

// Send moves nothing, since the receiving end reads.
func (c *channel) Send(ctx context.Context, _ []transfer.Span) error {
	c.Expose()
	return context.Cause(ctx)
}

// Receive is never cancelled in NIXL, which would then not say when it is done with the region.
func (c *channel) Receive(ctx context.Context, spans []transfer.Span) error {
	t := c.transport
	return c.Move(ctx, spans, func(parts [][]byte) native.Operation {
		request, err := c.newRead(parts)
		if err != nil {
			return native.Ended(err)
		}
		status := t.post.Call(t.agent, request, 0)
		return native.Operation{Test: func() (bool, error) {
			if int32(status) == statusInProgress {
				status = t.status.Call(t.agent, request)
			}
			return int32(status) != statusInProgress, check("read from the peer", status)
		}}.Then(func() {
			t.release.Call(t.agent, request)
			t.destroyRequest.Call(request)
		})
	})
}

func (c *channel) newRead(parts [][]byte) (uintptr, error) {
	t := c.transport
	var lists [2]uintptr
	for i, base := range []uintptr{native.Address(c.Region()), c.peerRegion} {
		if err := check("list spans", t.createSpans.Call(memoryDRAM, uintptr(unsafe.Pointer(&lists[i])))); err != nil {
			return 0, err
		}
		defer t.destroySpans.Call(lists[i])
		for _, part := range parts {
			offset := native.Address(part) - native.Address(c.Region())
			if err := check("list a span", t.addSpan.Call(lists[i], base+offset, uintptr(len(part)), 0)); err != nil {
				return 0, err
			}
		}
	}
	var request uintptr
	status := t.createRequest.Call(t.agent, operationRead, lists[0], lists[1], uintptr(unsafe.Pointer(cString(c.peer))), uintptr(unsafe.Pointer(&request)), 0)
	return request, check("prepare a read", status)
}
