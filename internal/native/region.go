package native

import (
	"fmt"
	"sync"

	"golang.org/x/sys/unix"
)

// A Region is memory that a library, or a peer through it, may read and write.
//
// It is never unmapped: a peer's late access would fault, and registration caches
// cannot see Go's calls to munmap. So once it is released and no operation uses it,
// it is kept, with its pages, for the next caller of NewRegion. But bytes may still be
// under way if it was spoiled, as by an operation that failed or was cancelled. Then
// its pages go back to the system and its addresses are never used again, so a late
// read or write finds zeros, and not another request's KV.
//
// All its methods but Bytes run on the library's [Thread].
type Region struct {
	bytes   []byte
	users   int
	spoiled bool
	// Unregister, if set, runs when the last use ends.
	Unregister func()
}

// spare is the memory of regions that ended well, by size. It is at most what was once in use at a time.
var spare = struct {
	sync.Mutex
	bySize map[int][][]byte
}{bySize: map[int][][]byte{}}

// NewRegion returns size bytes of zeros.
func NewRegion(size int) (*Region, error) {
	spare.Lock()
	defer spare.Unlock()
	if kept := spare.bySize[size]; len(kept) > 0 {
		spare.bySize[size] = kept[:len(kept)-1]
		return &Region{bytes: kept[len(kept)-1], users: 1}, nil
	}
	bytes, err := unix.Mmap(-1, 0, size, unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
	if err != nil {
		return nil, fmt.Errorf("map %d bytes for transfers: %w", size, err)
	}
	return &Region{bytes: bytes, users: 1}, nil
}

// Bytes returns the memory.
func (r *Region) Bytes() []byte { return r.bytes }

// Spoil says that a peer may yet reach the region, with no operation at this end.
func (r *Region) Spoil() { r.spoiled = true }

// Spoiled says that the region will not be used again.
func (r *Region) Spoiled() bool { return r.spoiled }

// During is op, and keeps the region until that ends.
func (r *Region) During(op Operation) Operation {
	r.users++
	return Operation{
		Cancel: func() {
			r.spoiled = true
			op.cancel()
		},
		Test: func() (bool, error) {
			done, err := op.Test()
			r.spoiled = r.spoiled || done && err != nil
			return done, err
		},
	}.Then(r.Release)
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
	if r.spoiled {
		_ = unix.Madvise(r.bytes, unix.MADV_DONTNEED) // if it fails, the pages only stay
		return
	}
	clear(r.bytes)
	spare.Lock()
	defer spare.Unlock()
	spare.bySize[len(r.bytes)] = append(spare.bySize[len(r.bytes)], r.bytes)
}
