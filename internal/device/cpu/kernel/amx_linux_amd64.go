package kernel

import "golang.org/x/sys/unix"

// requestTileState fails if the kernel is older than 5.16, or has not enabled the tile unit.
func requestTileState() bool {
	const requestPermission, tileData = 0x1023, 18 // ARCH_REQ_XCOMP_PERM, XFEATURE_XTILEDATA
	_, _, errno := unix.RawSyscall(unix.SYS_ARCH_PRCTL, requestPermission, tileData, 0)
	return errno == 0
}
