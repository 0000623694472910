//go:build !linux

package shm

import "baton/internal/transfer"

// New returns nil: only Linux has both memory and sockets that leave no file behind.
func New() transfer.Transport { return nil }
