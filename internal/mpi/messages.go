package mpi

import (
	"errors"
	"unsafe"

	"baton/internal/native"
)

// maxTag is the largest tag that every MPI takes.
const maxTag = 32767

// post is what a session knows of messages between ranks of the world. The
// methods in this file run on [Comm.Thread].
type post struct {
	listening map[int]bool
	lastTag   int
}

// Thread returns the only thread that may call the library.
func (s *session) Thread() *native.Thread { return s.thread }

// Listen returns a tag that is not in use here. Messages with any other are discarded.
func (s *session) Listen() (tag int, err error) {
	if len(s.listening) == maxTag {
		return 0, errors.New("MPI: every tag is in use")
	}
	// Going round keeps a late message from the next user of its tag.
	for s.lastTag = s.lastTag%maxTag + 1; s.listening[s.lastTag]; {
		s.lastTag = s.lastTag%maxTag + 1
	}
	s.listening[s.lastTag] = true
	return s.lastTag, nil
}

// StopListening gives a tag back.
func (s *session) StopListening(tag int) { delete(s.listening, tag) }

// Send begins to send data to a rank of the world. It cannot be cancelled.
func (s *session) Send(data []byte, rank, tag int) native.Operation {
	r := &request{session: s, call: "Isend"}
	return r.follow(s.isend.Call(native.Pin(&r.pinner, data), uintptr(len(data)), s.byteType, uintptr(rank), uintptr(tag), s.world, uintptr(unsafe.Pointer(&r.handle))))
}

// Receive begins to receive into data from a rank of the world.
func (s *session) Receive(data []byte, rank, tag int) native.Operation {
	r := &request{session: s, call: "Irecv"}
	op := r.follow(s.irecv.Call(native.Pin(&r.pinner, data), uintptr(len(data)), s.byteType, uintptr(rank), uintptr(tag), s.world, uintptr(unsafe.Pointer(&r.handle))))
	op.Cancel = func() { s.cancel.Call(uintptr(unsafe.Pointer(&r.handle))) }
	return op
}

// progress lets the library finish what outlives a request, such as a buffered
// send. It also receives the oldest waiting message if nobody listens for it,
// since its sender cannot take it back.
func (s *session) progress() bool {
	if !s.running {
		return false
	}
	const anyTag = ^uintptr(0)
	var found, length int32
	var envelope status
	s.iprobe.Call(uintptr(s.anySource), anyTag, s.world, uintptr(unsafe.Pointer(&found)), uintptr(unsafe.Pointer(&envelope)))
	rank, tag := int(envelope[s.sourceAt]), int(envelope[s.sourceAt+1])
	if found == 0 || s.listening[tag] {
		return false
	}
	s.getCount.Call(uintptr(unsafe.Pointer(&envelope)), s.byteType, uintptr(unsafe.Pointer(&length)))
	op := s.Receive(make([]byte, max(length, 0)), rank, tag)
	s.thread.Start(func() native.Operation { return op })
	return true
}
