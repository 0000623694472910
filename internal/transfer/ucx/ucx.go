// Package ucx moves KV as tagged messages of UCX, which picks RDMA, shared
// memory or TCP for each peer. The hand-over protocol is left to package transfer.
package ucx

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"unsafe"

	"baton/internal/native"
	"baton/internal/transfer/staging"
)

// Transport is a UCX context.
type Transport struct {
	*library
	thread *native.Thread

	// Only the thread uses the rest.
	context uintptr
	// UCX pairs the endpoints that two workers open to each other, and closing one
	// breaks the other. So one worker only sends, and one only receives.
	sender, receiver uintptr
	address          []byte // the receiver's
	// listening has the tags of the receiving ends that are open.
	listening map[uint64]bool
	// lastTag starts anywhere, so that a message for an earlier process matches nothing.
	lastTag uint64
	sink    *native.Region
	// regions counts those that are registered.
	regions int
}

// New loads UCX, which reads its UCX_* variables now.
func New() (*Transport, error) {
	l, err := load()
	if err != nil {
		return nil, err
	}
	sink, err := native.NewRegion(staging.MaxRegion)
	if err != nil {
		return nil, err
	}
	t := &Transport{library: l, listening: map[uint64]bool{}, lastTag: rand.Uint64(), sink: sink}
	t.thread = native.NewThread(t.progress)
	if err := staging.Do(t.thread, t.start); err != nil {
		return nil, errors.Join(fmt.Errorf("%w: check UCX_TLS and UCX_NET_DEVICES against ucx_info -d", err), t.Close())
	}
	return t, nil
}

func (t *Transport) start() (err error) {
	if err := t.check("start", t.initVersion.Call(apiMajor, apiMinor, uintptr(unsafe.Pointer(contextParams())), 0, uintptr(unsafe.Pointer(&t.context)))); err != nil {
		return err
	}
	for _, worker := range []*uintptr{&t.sender, &t.receiver} {
		if err := t.check("create a worker", t.workerCreate.Call(t.context, uintptr(unsafe.Pointer(&defaults)), uintptr(unsafe.Pointer(worker)))); err != nil {
			return err
		}
	}
	t.address, err = t.addressOf(t.receiver)
	return err
}

// Name returns "ucx".
func (*Transport) Name() string { return "ucx" }

// Close shuts UCX down, unless a frozen peer keeps a region in use: UCX would then abort the process.
func (t *Transport) Close() error {
	return staging.Stop(t.thread, func() {
		if t.regions > 0 {
			return
		}
		for _, worker := range []uintptr{t.sender, t.receiver} {
			if worker != 0 {
				t.workerDestroy.Call(worker)
			}
		}
		if t.context != 0 {
			t.cleanup.Call(t.context)
		}
		t.sink.Release()
	})
}

func (t *Transport) progress() bool {
	if t.receiver == 0 {
		return false
	}
	return uint32(t.workerProgress.Call(t.sender)|t.workerProgress.Call(t.receiver)) > 0 || t.discardOrphan()
}

// discardOrphan receives the oldest waiting message if its channel is closed.
// UCX would keep it for ever.
func (t *Transport) discardOrphan() bool {
	var info struct{ tag, length uint64 }
	const anyTag, peek, remove = 0, 0, 1
	if t.tagProbe.Call(t.receiver, 0, anyTag, peek, uintptr(unsafe.Pointer(&info))) == 0 || t.listening[info.tag] {
		return false
	}
	message, sink := t.tagProbe.Call(t.receiver, uintptr(info.tag), wholeTag, remove, uintptr(unsafe.Pointer(&info))), t.sink.Bytes()
	op, _ := t.operation("discard", t.tagMessageReceive.Call(t.receiver, native.Address(sink), uintptr(len(sink)), message, uintptr(unsafe.Pointer(&defaults))))
	t.thread.Start(func() native.Operation { return op })
	return true
}
