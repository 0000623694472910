package native

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// A Region is memory that a library, or a peer through it, may read and write.
//
// Its pages go back to the system once it is released and no operation uses it,
// but its addresses are never unmapped, and so never used again. A peer's late
// read or write then finds zeros, not a fault or another request's KV; and no
// registration cache goes stale, which cannot see Go's calls to munmap.
//
// All its methods but Bytes run on the library's [Thread].
type Region struct {
	bytes []byte
	users int
	// Unregister, if set, runs before the pages go.
	Unregister func()
}

// NewRegion maps size bytes.
func NewRegion(size int) (*Region, error) {
	bytes, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("map %d bytes for transfers: %w", size, err)
	}
	return &Region{bytes: bytes, users: 1}, nil
}

// Bytes returns the memory.
func (r *Region) Bytes() []byte { return r.bytes }

// During is op, and keeps the region's pages until that ends.
func (r *Region) During(op Operation) Operation {
	r.users++
	return op.Then(r.Release)
}

// Release gives up the maker's use of the region.
func (r *Region) Release() {
	if r.users--; r.users > 0 {
		return
	}
	if r.Unregister != nil {
		r.Unregister()
		r.Unregister = nil
	}
	_ = unix.Madvise(r.bytes, unix.MADV_DONTNEED) // if it fails, the pages only stay
}
