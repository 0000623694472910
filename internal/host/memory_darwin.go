package host

import (
	"fmt"

	"golang.org/x/sys/unix"
)

// FreeMemory returns the bytes that this process could still take without
// swapping. Cached files count as free.
func FreeMemory() (int64, error) {
	total, err := unix.SysctlUint64("hw.memsize")
	if err != nil {
		return 0, fmt.Errorf("cannot tell how much memory is free: sysctl hw.memsize: %w", err)
	}
	// The figure that memory_pressure prints as the free percentage.
	percent, err := unix.SysctlUint32("kern.memorystatus_level")
	if err != nil {
		return 0, fmt.Errorf("cannot tell how much memory is free: sysctl kern.memorystatus_level: %w", err)
	}
	return int64(total / 100 * uint64(percent)), nil
}
