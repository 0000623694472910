// Package native finds C libraries, loads them at run time and calls them,
// without cgo. What the calls mean is left to the packages that bind them.
package native

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"unsafe"
)

// A Search says where a library may be.
type Search struct {
	// Title is the library's name for people.
	Title string
	// Variable is the environment variable in which users may give its path.
	Variable string
	// Files are the names that it goes by, best first.
	Files []string
	// Folders are glob patterns, tried before the system loader's own path.
	Folders []string
	// Remedy says how to get it.
	Remedy string
}

// A Library is a loaded shared object. It is never unloaded.
type Library struct {
	// Path is the path or the bare name that the loader was given.
	Path   string
	handle uintptr
}

// Open loads the first candidate that exists. One that exists and does not load
// is an error, since the next could be another version than the user meant.
func (s Search) Open() (*Library, error) {
	if errUnsupported != nil {
		return nil, fmt.Errorf("%s cannot be loaded: %w", s.Title, errUnsupported)
	}
	if err := quietUCX(); err != nil {
		return nil, err
	}
	if path := os.Getenv(s.Variable); path != "" {
		library, err := load(path)
		if err != nil {
			return nil, fmt.Errorf("$%s: %w: give the path of %s, or unset it", s.Variable, err, s.Files[0])
		}
		return library, nil
	}
	for _, path := range s.candidates() {
		library, err := load(path)
		if err == nil {
			return library, nil
		}
		if !strings.HasPrefix(err.Error(), path+": cannot open") {
			return nil, fmt.Errorf("%s (%s) does not load: %w: %s", s.Title, path, err, s.Remedy)
		}
	}
	return nil, fmt.Errorf("%s (%s) was not found: %s, or give its path in $%s", s.Title, strings.Join(s.Files, " or "), s.Remedy, s.Variable)
}

func (s Search) candidates() []string {
	var paths []string
	for _, folder := range s.Folders {
		for _, file := range s.Files {
			found, _ := filepath.Glob(filepath.Join(folder, file)) // a bad pattern matches nothing
			paths = append(paths, found...)
		}
	}
	return append(paths, s.Files...)
}

// quietUCX keeps UCX, which NIXL and most MPIs load too, from taking signals:
// its handlers run on the small stack of a goroutine, and make a nil
// dereference fatal.
func quietUCX() error {
	return errors.Join(os.Setenv("UCX_ERROR_SIGNALS", ""), os.Setenv("UCX_HANDLE_ERRORS", "none"), os.Setenv("UCX_DEBUG_SIGNO", "0"))
}

// Prefixes returns the folder below, in the active conda environment and in
// the installation that each of programs on PATH belongs to.
func Prefixes(below string, programs ...string) []string {
	var folders []string
	for _, program := range programs {
		for _, dir := range filepath.SplitList(os.Getenv("PATH")) {
			if _, err := os.Stat(filepath.Join(dir, program)); err == nil && filepath.IsAbs(dir) {
				folders = append(folders, filepath.Join(dir, "..", below))
				break
			}
		}
	}
	for _, variable := range []string{"VIRTUAL_ENV", "CONDA_PREFIX"} {
		if prefix := os.Getenv(variable); prefix != "" {
			folders = append(folders, filepath.Join(prefix, below))
		}
	}
	return folders
}

// A Func is a C function whose arguments and result are integers or pointers.
type Func uintptr

// Bind looks up each function under prefix plus its key.
func (l *Library) Bind(prefix string, funcs map[string]*Func) error {
	for name, f := range funcs {
		address, err := l.Symbol(prefix + name)
		if err != nil {
			return err
		}
		*f = Func(address)
	}
	return nil
}

// Address returns where b begins. C may use it only while b is mapped or pinned.
func Address(b []byte) uintptr {
	return uintptr(unsafe.Pointer(unsafe.SliceData(b)))
}

// Pin returns where b begins, and keeps b in place until pinner is unpinned.
func Pin(pinner *runtime.Pinner, b []byte) uintptr {
	if len(b) == 0 {
		return 0
	}
	pinner.Pin(&b[0])
	return Address(b)
}

// String copies a C string.
func String(p *byte) string {
	if p == nil {
		return ""
	}
	n := 0
	for *(*byte)(unsafe.Add(unsafe.Pointer(p), n)) != 0 {
		n++
	}
	return string(unsafe.Slice(p, n))
}

// Result reads a function's result as a pointer to C's memory.
func Result(address uintptr) *byte {
	return *(**byte)(unsafe.Pointer(&address))
}
