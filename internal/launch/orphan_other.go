//go:build !linux

package launch

import "syscall"

// wakeIfOrphaned has nothing to do, since the system continues a stopped process whose group is orphaned.
func wakeIfOrphaned(*syscall.SysProcAttr) {}
