package mpi

import (
	"os"
	"regexp"
)

var mappedByMPICH = regexp.MustCompile(`(?m) (/dev/shm/mpich_shm_\w+)$`)

// unlinkSharedFiles removes the names of the shared memory that MPICH 5 has mapped here, which a
// killed job would leave behind. A later job with the same id would find them, and hang.
// Call it only when every rank has mapped them.
func unlinkSharedFiles() {
	maps, _ := os.ReadFile("/proc/self/maps") // without it, they stay as MPICH leaves them
	for _, match := range mappedByMPICH.FindAllSubmatch(maps, -1) {
		_ = os.Remove(string(match[1])) // another rank may have been first
	}
}
