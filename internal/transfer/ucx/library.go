package ucx

import (
	"fmt"
	"os"
	"regexp"
	"unsafe"

	"baton/internal/native"
)

// The oldest interface that has the calls below.
const apiMajor, apiMinor = 1, 10

// library is libucp's functions.
type library struct {
	versionString, statusString                      native.Func
	initVersion, cleanup                             native.Func
	workerCreate, workerDestroy, workerProgress      native.Func
	workerGetAddress, workerReleaseAddress           native.Func
	epCreate, epClose, memMap, memUnmap              native.Func
	tagSend, tagReceive, tagProbe, tagMessageReceive native.Func
	requestCheckStatus, requestCancel, requestFree   native.Func
}

// sharedMemory matches a value of UCX_TLS that allows it.
var sharedMemory = regexp.MustCompile(`^$|^[^^]*\b(all|sm|shm|mm|posix|sysv)\b`)

// allowSharedMemory turns on what endpoints that survive a peer's death need to
// use it. UCX warns of the variable where it has no use.
func allowSharedMemory() error {
	const name = "UCX_MM_ERROR_HANDLING"
	if _, isSet := os.LookupEnv(name); isSet || !sharedMemory.MatchString(os.Getenv("UCX_TLS")) {
		return nil
	}
	return os.Setenv(name, "y")
}

func load() (*library, error) {
	if err := allowSharedMemory(); err != nil {
		return nil, err
	}
	object, err := native.Search{
		Title: "UCX", Variable: "BATON_UCX_LIBRARY", Files: []string{"libucp.so.0"}, Folders: native.Prefixes("lib", "ucx_info"),
		Remedy: "install it (apt install libucx0, or conda-forge's ucx), or choose the backend DEFAULT",
	}.Open()
	if err != nil {
		return nil, err
	}
	l := new(library)
	return l, object.Bind("", map[string]*native.Func{
		"ucp_get_version_string": &l.versionString, "ucs_status_string": &l.statusString,
		"ucp_init_version": &l.initVersion, "ucp_cleanup": &l.cleanup,
		"ucp_worker_create": &l.workerCreate, "ucp_worker_destroy": &l.workerDestroy, "ucp_worker_progress": &l.workerProgress,
		"ucp_worker_get_address": &l.workerGetAddress, "ucp_worker_release_address": &l.workerReleaseAddress,
		"ucp_ep_create": &l.epCreate, "ucp_ep_close_nbx": &l.epClose, "ucp_mem_map": &l.memMap, "ucp_mem_unmap": &l.memUnmap,
		"ucp_tag_send_nbx": &l.tagSend, "ucp_tag_recv_nbx": &l.tagReceive,
		"ucp_tag_probe_nb": &l.tagProbe, "ucp_tag_msg_recv_nbx": &l.tagMessageReceive,
		"ucp_request_check_status": &l.requestCheckStatus, "ucp_request_cancel": &l.requestCancel, "ucp_request_free": &l.requestFree,
	})
}

// params is any of UCX's parameter structs, by 8-byte word. Each opens with a
// mask of the fields that are set, and grows at its end.
type params [32]uint64

func contextParams() *params {
	const fieldFeatures, featureTag = 1, 1
	return &params{fieldFeatures, featureTag}
}

func memoryParams(region []byte) *params {
	const fieldAddress, fieldLength = 1, 2
	return &params{fieldAddress | fieldLength, uint64(native.Address(region)), uint64(len(region))}
}

// endpointParams asks that a dead peer fail the requests to it. UCX wants a
// callback for that, and since the requests tell all, any harmless function will do.
func endpointParams(address uintptr, harmless native.Func) *params {
	const fieldAddress, fieldErrorMode, fieldErrorHandler, errorModePeer = 1, 2, 4, 1
	return &params{fieldAddress | fieldErrorMode | fieldErrorHandler, uint64(address), errorModePeer, uint64(harmless)}
}

// forceParams closes an endpoint without a word from its peer. This struct's
// mask is 32 bits, and its flags follow.
func forceParams() *params {
	const fieldFlags, flagForce = 16, 1
	return &params{fieldFlags | flagForce<<32}
}

// defaults is a struct with no field set.
var defaults params

// A ucs_status_t is one signed byte, and calls that return a request return these in its place.
const (
	statusOK         = 0
	statusInProgress = 1
	statusLastError  = -100
)

func (l *library) check(call string, status uintptr) error {
	if int8(status) == statusOK {
		return nil
	}
	return fmt.Errorf("UCX: %s: %s", call, native.String(native.Result(l.statusString.Call(uintptr(int8(status))))))
}

// operation follows what a non-blocking call returned.
func (l *library) operation(call string, request uintptr) (op native.Operation, isPending bool) {
	if status := int64(request); statusLastError <= status && status <= statusOK {
		return native.Ended(l.check(call, request)), false
	}
	return native.Operation{Test: func() (bool, error) {
		status := l.requestCheckStatus.Call(request)
		if int8(status) == statusInProgress {
			return false, nil
		}
		l.requestFree.Call(request)
		return true, l.check(call, status)
	}}, true
}

func (l *library) addressOf(worker uintptr) ([]byte, error) {
	var address *byte
	var length uintptr
	if err := l.check("get the worker's address", l.workerGetAddress.Call(worker, uintptr(unsafe.Pointer(&address)), uintptr(unsafe.Pointer(&length)))); err != nil {
		return nil, err
	}
	defer func() { l.workerReleaseAddress.Call(worker, uintptr(unsafe.Pointer(address))) }()
	return append([]byte(nil), unsafe.Slice(address, length)...), nil
}
