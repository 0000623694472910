package packed

import "golang.org/x/sys/unix"

// adviseHugePages is only advice: not every kernel and file system has them.
func adviseHugePages(mapping []byte) { _ = unix.Madvise(mapping, unix.MADV_HUGEPAGE) }
