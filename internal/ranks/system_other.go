//go:build !linux

package ranks

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
)

func endWithParent() *syscall.SysProcAttr { return nil }

func socketPath(name string) string { return filepath.Join(os.TempDir(), name) }

func namelessFile() (*os.File, error) {
	file, err := os.CreateTemp("", "baton-ranks")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}
