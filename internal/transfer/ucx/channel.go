package ucx

import (
	"context"
	"encoding/binary"
	"errors"
	"runtime"
	"unsafe"

	"baton/internal/native"
	"baton/internal/transfer"
	"baton/internal/transfer/staging"
)

const (
	wholeTag = ^uintptr(0)
	tagBytes = 8
)

// A channel is a tag that its receiving end chose, and an endpoint at its sending end.
// A descriptor is that tag and the worker's address.
type channel struct {
	staging.End
	transport *Transport
	end       transfer.End

	// Only the thread uses these.
	tag      uint64
	endpoint uintptr
}

// Open makes one end of a channel.
func (t *Transport) Open(end transfer.End, size int) (transfer.Channel, error) {
	c := &channel{transport: t, end: end}
	if err := c.Open("UCX", t.thread, size, c.describe, c.hangUp); err != nil {
		return nil, err
	}
	return c, nil
}

func (c *channel) describe() ([]byte, error) {
	t := c.transport
	var memory uintptr
	if err := t.check("register memory (see ulimit -l)", t.memMap.Call(t.context, uintptr(unsafe.Pointer(memoryParams(c.Region()))), uintptr(unsafe.Pointer(&memory)))); err != nil {
		return nil, err
	}
	t.regions++
	c.Memory.Unregister = func() {
		t.memUnmap.Call(t.context, memory)
		t.regions--
	}
	if c.end == transfer.Receiving {
		t.lastTag++
		c.tag = t.lastTag
		t.listening[c.tag] = true
	}
	return append(binary.LittleEndian.AppendUint64(nil, c.tag), t.address...), nil
}

func (c *channel) Connect(ctx context.Context, peer []byte) error {
	body, err := c.Unseal(peer, tagBytes+1)
	if err != nil || c.end == transfer.Receiving {
		return err
	}
	return c.Thread.Do(ctx, func() error {
		var pinner runtime.Pinner
		defer pinner.Unpin()
		t := c.transport
		var endpoint uintptr
		wanted := endpointParams(native.Pin(&pinner, body[tagBytes:]), t.versionString)
		if err := t.check("connect", t.epCreate.Call(t.sender, uintptr(unsafe.Pointer(wanted)), uintptr(unsafe.Pointer(&endpoint)))); err != nil {
			return transfer.Errorf(transfer.Unreachable, "%v: check UCX_TLS and UCX_NET_DEVICES on both workers", err)
		}
		c.tag, c.endpoint = binary.LittleEndian.Uint64(body), endpoint
		return nil
	})
}

func (c *channel) Send(ctx context.Context, spans []transfer.Span) error {
	t := c.transport
	return c.MoveEach(ctx, spans, func(part []byte) native.Operation {
		if c.endpoint == 0 {
			return native.Ended(errors.New("UCX: the channel is not connected"))
		}
		// A send cannot be cancelled, but closing its endpoint ends it.
		op, _ := t.operation("send", t.tagSend.Call(c.endpoint, native.Address(part), uintptr(len(part)), uintptr(c.tag), uintptr(unsafe.Pointer(&defaults))))
		return op
	})
}

func (c *channel) Receive(ctx context.Context, spans []transfer.Span) error {
	t := c.transport
	return c.MoveEach(ctx, spans, func(part []byte) native.Operation {
		request := t.tagReceive.Call(t.receiver, native.Address(part), uintptr(len(part)), uintptr(c.tag), wholeTag, uintptr(unsafe.Pointer(&defaults)))
		op, isPending := t.operation("receive", request)
		if isPending {
			op.Cancel = func() { t.requestCancel.Call(t.receiver, request) }
		}
		return op
	})
}

func (c *channel) hangUp() native.Operation {
	t := c.transport
	if c.end == transfer.Receiving {
		delete(t.listening, c.tag)
	}
	if c.endpoint == 0 {
		return native.Ended(nil)
	}
	op, _ := t.operation("close", t.epClose.Call(c.endpoint, uintptr(unsafe.Pointer(forceParams()))))
	c.endpoint = 0
	return op
}
