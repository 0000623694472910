//go:build linux && !static

package native

import (
	"fmt"

	"github.com/ebitengine/purego"
)

var errUnsupported error

func load(path string) (*Library, error) {
	// NIXL brings a UCX of its own, which must not meet the symbols of MPI's.
	handle, err := purego.Dlopen(path, purego.RTLD_NOW|purego.RTLD_LOCAL)
	if err != nil {
		return nil, err
	}
	return &Library{Path: path, handle: handle}, nil
}

// Symbol returns the address of a function or variable of the library, or of one that it needs.
func (l *Library) Symbol(name string) (uintptr, error) {
	address, err := purego.Dlsym(l.handle, name)
	if err != nil {
		return 0, fmt.Errorf("%s has no %s: it is another library, or too old", l.Path, name)
	}
	return address, nil
}

// Call calls f. A pointer converted in the argument list stays valid until it returns.
//
//go:uintptrescapes
func (f Func) Call(args ...uintptr) uintptr {
	result, _, _ := purego.SyscallN(uintptr(f), args...)
	return result
}
