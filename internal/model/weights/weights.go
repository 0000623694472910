// Package weights finds a model's tensors by name, in a checkpoint or a GGUF file,
// or made up for benchmarks. It checks files and hands out readers; the architectures know
// which tensors exist, and the device packs them.
package weights

import (
	"crypto/sha256"
	"fmt"
	"io"
	"strings"

	"baton/internal/device"
)

// Set is a model's tensors. It is safe for concurrent use.
type Set interface {
	// Source returns the named tensor, which must be stored with this shape.
	// One in FP8 or MXFP4 comes with its scales, and its shape counts values.
	// Its data can be read until Close.
	Source(name string, shape ...int) (device.Source, error)
	// Has reports whether Source can find the name.
	Has(name string) bool
	// Digest identifies the values, wherever the files are kept. The first call
	// for a file may read all of it, and fails if a download has been damaged.
	Digest() (string, error)
	// Close releases the files, and makes a running Digest fail.
	Close() error
}

// Expert is one matrix of a source with three dimensions, the first of which counts experts.
func Expert(stack device.Source, index int) device.Source {
	size := int64(stack.DType.Bytes(stack.Shape[2])) * int64(stack.Shape[1])
	stack.Name = fmt.Sprintf("%s[%d]", stack.Name, index)
	stack.Shape, stack.Data = stack.Shape[1:], io.NewSectionReader(stack.Data, int64(index)*size, size)
	return stack
}

// digestOf hashes a description. Workers compare digests, so a change to any
// description stops old and new workers from pairing.
func digestOf(parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(parts, "\n"))))
}
