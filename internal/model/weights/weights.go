// Package weights finds a model's tensors by name, in a checkpoint or a GGUF file,
// or made up for benchmarks. It checks files and hands out readers; the architectures know
// which tensors exist, and the device packs them.
package weights

import (
	"crypto/sha256"
	"fmt"
	"strings"

	"baton/internal/device"
)

// Set is a model's tensors. It is safe for concurrent use.
type Set interface {
	// Source returns the named tensor, which must be stored with this shape.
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

// digestOf hashes a description. Workers compare digests, so a change to any
// description stops old and new workers from pairing.
func digestOf(parts ...string) string {
	return fmt.Sprintf("%x", sha256.Sum256([]byte(strings.Join(parts, "\n"))))
}
