//go:build !linux || static

package native

import "errors"

var errUnsupported = errors.New("only Linux builds without -tags static load libraries: use such a build, or the backend DEFAULT or TCP")

func load(string) (*Library, error) { return nil, errUnsupported }

// Symbol fails: this build loads no library.
func (*Library) Symbol(string) (uintptr, error) { return 0, errUnsupported }

// Call cannot be reached: this build binds no function.
func (Func) Call(...uintptr) uintptr { panic(errUnsupported) }
