//go:build !linux

package kernel

func requestTileState() bool { return false }
