package mpi

import (
	"runtime"
	"unsafe"

	"baton/internal/native"
)

// status has room for either library's MPI_Status.
type status [8]int32

// A request is one non-blocking call, and the memory that the library may use until it ends.
type request struct {
	*session
	call   string
	handle uintptr
	pinner runtime.Pinner
}

// follow takes the result of the call that set the handle.
func (r *request) follow(result uintptr) native.Operation {
	op := native.Operation{Test: r.poll}
	if err := r.check(r.call, result); err != nil {
		op = native.Ended(err)
	}
	return op.Then(r.pinner.Unpin)
}

func (r *request) poll() (bool, error) {
	var done int32
	var outcome status
	err := r.check(r.call, r.test.Call(uintptr(unsafe.Pointer(&r.handle)), uintptr(unsafe.Pointer(&done)), uintptr(unsafe.Pointer(&outcome))))
	return done != 0 || err != nil, err
}
