package ranks

import (
	"os"
	"syscall"

	"golang.org/x/sys/unix"
)

// endWithParent also ends a child that is frozen, and so cannot see its links close.
func endWithParent() *syscall.SysProcAttr { return &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL} }

// socketPath is abstract: it has no file that a killed rank could leave behind.
func socketPath(name string) string { return "@" + name }

// namelessFile takes no room in /dev/shm.
func namelessFile() (*os.File, error) {
	fd, err := unix.MemfdCreate("baton-ranks", unix.MFD_CLOEXEC)
	if err != nil {
		return nil, err
	}
	return os.NewFile(uintptr(fd), "shared memory"), nil
}
