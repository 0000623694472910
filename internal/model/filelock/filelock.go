// Package filelock takes the locks by which processes share a cache, and which the system frees if their holder dies.
// It never waits, since a blocked flock cannot be cancelled: callers poll, each with its own patience.
package filelock

import (
	"errors"
	"os"

	"golang.org/x/sys/unix"
)

// Take locks the file until it is closed. It reports false if another holds
// it, or if its last holder has renamed or removed it.
func Take(file *os.File) (bool, error) {
	err := unix.Flock(int(file.Fd()), unix.LOCK_EX|unix.LOCK_NB)
	if errors.Is(err, unix.EWOULDBLOCK) || errors.Is(err, unix.EINTR) {
		return false, nil
	}
	return err == nil && stillAt(file), err
}

// Share holds the file as one of any number of readers, so that nobody can take it.
func Share(file *os.File) error { return unix.Flock(int(file.Fd()), unix.LOCK_SH|unix.LOCK_NB) }

func stillAt(file *os.File) bool {
	held, err := file.Stat()
	if err != nil {
		return false
	}
	named, err := os.Stat(file.Name())
	return err == nil && os.SameFile(held, named)
}
