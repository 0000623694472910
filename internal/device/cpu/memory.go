package cpu

import (
	"errors"
	"fmt"
	"unsafe"

	"golang.org/x/sys/unix"

	"baton/internal/host"
)

const (
	cacheLine = 64
	hugePage  = 2 << 20
	// regionBytes is the least address space mapped at once, so that small
	// weights share huge pages.
	regionBytes = 256 << 20
	// maxBytes is beyond any machine, and far from overflowing an int.
	maxBytes = 1 << 46
)

// memory hands out zeroed bytes outside the Go heap, where they neither delay
// collections nor count until they are touched. They are only freed all at once.
type memory struct {
	regions [][]byte
	unused  []byte // of the last region
}

// allocate returns as many bytes as the product of the factors, aligned to a cache line.
func (m *memory) allocate(factors ...int) ([]byte, error) {
	size := 1
	for _, factor := range factors {
		if factor < 1 || factor > maxBytes/size {
			return nil, errors.New("the size is zero, negative or beyond any memory")
		}
		size *= factor
	}
	padded := roundUp(size, cacheLine)
	if padded > len(m.unused) {
		region, err := unix.Mmap(-1, 0, max(padded, regionBytes)+hugePage,
			unix.PROT_READ|unix.PROT_WRITE, unix.MAP_PRIVATE|unix.MAP_ANON|unix.MAP_NORESERVE)
		if err != nil {
			return nil, fmt.Errorf("map %d bytes: %w", size, err)
		}
		m.regions = append(m.regions, region)
		m.unused = region[-uintptr(unsafe.Pointer(&region[0]))%hugePage:]
		preferHugePages(m.unused)
	}
	bytes := m.unused[:size:size]
	m.unused = m.unused[padded:]
	return bytes, nil
}

func (m *memory) free() error {
	var err error
	for _, region := range m.regions {
		err = errors.Join(err, unix.Munmap(region))
	}
	*m = memory{}
	return err
}

// FreeBytes implements device.Device.
func (d *Device) FreeBytes() (int64, error) { return host.FreeMemory() }
