//go:build !linux

package packed

func adviseHugePages([]byte) {}
