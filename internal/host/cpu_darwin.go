package host

import (
	"runtime"

	"golang.org/x/sys/unix"
)

// CanPin reports whether this system lets a thread be pinned to a CPU.
const CanPin = false

// usableCores only counts: macOS does not say which CPUs share a core.
func usableCores() []Core {
	if n, err := unix.SysctlUint32("hw.physicalcpu"); err == nil && n > 0 {
		return separateCores(int(n))
	}
	return separateCores(runtime.NumCPU())
}

func cpuQuota() (cpus float64, limited bool) {
	return 0, false
}
